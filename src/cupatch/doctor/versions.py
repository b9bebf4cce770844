"""The versions of a driver's two halves: its library, and its kernel module."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

# common/bundle.c reads the same files.
_MODULE_FILES = ("/proc/driver/nvidia/version", "/sys/module/nvidia/version")
# The 1.1 in the file names of WSL and Jetson is none.
_VERSION = re.compile(r"(?<!\S)\d{3,}(?:\.\d+)+")


def module_version() -> str | None:
    """None also where a working module does not say, as under WSL."""
    for path in _MODULE_FILES:
        with suppress(OSError):
            if version := version_in(Path(path).read_text(errors="replace")):
                return version
    return None


def version_in(text: object) -> str | None:
    found = _VERSION.search(str(text))
    return found[0] if found else None


def is_older(version: str, other: str) -> bool:
    return _numbers(version) < _numbers(other)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
