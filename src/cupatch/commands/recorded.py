"""What the commands that read recordings share."""

from __future__ import annotations

import argparse

# As in diff and cmp.
DIFFERENT, TROUBLE = 1, 2


def call_number(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("calls are numbered from 1, as `cupatch show -n` prints")
    return int(text)
