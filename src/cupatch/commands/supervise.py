"""For commands that stay beside their program: to its caller, the two look like one."""

from __future__ import annotations

import argparse
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

from cupatch.commands.launch import prepared

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_SENT_BY_KERNEL = 0x80
# A socket's whole path may have 107 bytes.
_MAX_FOLDER_BYTES = 80


def scratch_folder(for_socket: bool) -> tempfile.TemporaryDirectory[str]:
    is_too_long = for_socket and len(os.fsencode(tempfile.gettempdir())) > _MAX_FOLDER_BYTES
    return tempfile.TemporaryDirectory(
        dir="/tmp" if is_too_long else None, ignore_cleanup_errors=True
    )


def start(arguments: argparse.Namespace, more: Mapping[str, str]) -> subprocess.Popen[bytes]:
    with prepared(arguments, more) as (command, environment):
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
        program = subprocess.Popen(
            command,
            env=environment,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),  # noqa: PLW1509
        )
    threading.Thread(target=_forward_signals, args=(program,), daemon=True).start()
    return program


def _forward_signals(program: subprocess.Popen[bytes]) -> None:
    while True:
        received = signal.sigwaitinfo(_FORWARDED)
        # A terminal's signals have reached the program by themselves.
        if received.si_code != _SENT_BY_KERNEL and received.si_pid != program.pid:
            program.send_signal(received.si_signo)


def write_error_line(text: str) -> None:
    """The program runs on if nobody reads this."""
    with suppress(OSError):
        data = os.fsencode(f"{text}\n")
        while data:
            data = data[os.write(sys.stderr.fileno(), data) :]


def end_like(program: subprocess.Popen[bytes]) -> NoReturn:
    status = program.wait()
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)
