"""Lets a command clean up when it is told to stop."""

from __future__ import annotations

import signal
import sys


def unwind_on_termination() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
