"""Checks that a program can be intercepted. It is read, and never run."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from cupatch.analysis.locate import elf_identity
from cupatch.audit.programs import Obstacle, why_unaudited
from cupatch.doctor.findings import Finding, error, ok, warning
from cupatch.errors import os_cause

# The kernel's limits for scripts.
_HEAD_BYTES = 256
_MAX_SCRIPTS = 5
_DROP_PRIVILEGE = "Run a plain copy of it (`cp` drops the privilege), or run it as its owner."
_OBSTACLES = {
    Obstacle.SETUID: ("privileged-program", _DROP_PRIVILEGE),
    Obstacle.SETGID: ("privileged-program", _DROP_PRIVILEGE),
    Obstacle.CAPABILITIES: ("privileged-program", _DROP_PRIVILEGE),
    Obstacle.STATIC: (
        "static-program",
        "Link it dynamically. If it only starts the program that uses CUDA, check that one.",
    ),
}


def interpreter_of(path: str) -> str | None:
    """The dynamic loader that an executable names."""
    with suppress(OSError, ELFError, ValueError, OverflowError), open(path, "rb") as file:
        for segment in ELFFile(file).iter_segments("PT_INTERP"):
            file.seek(segment["p_offset"])
            return os.fsdecode(file.read(4096).partition(b"\0")[0])
    return None


def examine_program(command: str) -> tuple[Finding, str | None]:
    """Also returns the executable behind it, if the loader can be asked about that."""
    name = command
    for _ in range(_MAX_SCRIPTS + 1):
        path = shutil.which(name)
        if not path or not os.path.isfile(path):
            what = "it" if name == command else f"its interpreter, {name},"
            message = f"{what} is missing, or is not executable"
            return error("no-program", command, message, "Check the name and PATH."), None
        try:
            head = _head(path)
        except OSError as failure:
            if why_unaudited(path):
                return _examine_executable(path, None)
            message = f"it cannot be read ({os_cause(failure)}), so it was not checked"
            return warning("unreadable-program", path, message, "Ask as its owner."), None
        if not head.startswith(b"#!"):
            return _examine_executable(path, head)
        name = _script_interpreter(head)
    message = "its chain of interpreters has no end"
    return error("no-program", command, message, "Mend its first line."), None


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_HEAD_BYTES)


def _script_interpreter(head: bytes) -> str:
    first, *rest = os.fsdecode(head[2:].partition(b"\n")[0]).split() or [""]
    if os.path.basename(first) != "env":
        return first
    return next((word for word in rest if not word.startswith("-") and "=" not in word), first)


def _examine_executable(path: str, head: bytes | None) -> tuple[Finding, str | None]:
    if obstacle := why_unaudited(path):
        name, remedy = _OBSTACLES[obstacle]
        message = f"it is {obstacle}, so it ignores LD_AUDIT and LD_LIBRARY_PATH"
        return error(name, path, message, remedy), None
    identity, own = elf_identity(head or b""), elf_identity(_head("/proc/self/exe"))
    loader = os.path.basename(interpreter_of(path) or "")
    if not identity or not own or identity[1:] != own[1:] or not loader.startswith("ld-linux"):
        message = "it is not a 64-bit glibc program for this machine, nor a script with a #! line"
        remedy = "Use a build for glibc. If it only starts the one that uses CUDA, check that one."
        return error("foreign-program", path, message, remedy), None
    return ok("program", path, "it obeys LD_AUDIT"), path
