"""Recognises programs that the loader will not audit."""

from __future__ import annotations

import os
import shutil
import stat
import struct
import sys
from contextlib import suppress
from enum import StrEnum

from cupatch.errors import printable

_ELF64_MAGIC = b"\x7fELF\x02"
_HEADER = struct.Struct("<32xQ14xHH")
_PT_INTERP = 3


class Obstacle(StrEnum):
    SETUID = "setuid"
    SETGID = "setgid"
    CAPABILITIES = "privileged by file capabilities"
    STATIC = "statically linked"


def warn_if_unaudited(command: str) -> None:
    """Not an error: such a program may only be a launcher for the one that uses CUDA."""
    path = shutil.which(command)
    if path and (reason := why_unaudited(path)):
        message = f"{path} is {reason}, so it ignores LD_AUDIT and its own calls are not seen."
        print(f"cupatch: {printable(message)}", file=sys.stderr, flush=True)


def why_unaudited(path: str) -> Obstacle | None:
    try:
        if privilege := _privilege(path):
            return privilege
        with open(path, "rb") as file:
            head = file.read(4096)
        if not head.startswith(_ELF64_MAGIC) or os.path.basename(path).startswith("ld-"):
            return None
        # Not pyelftools: importing it would double the time that `cupatch run` takes.
        table, size, count = _HEADER.unpack_from(head)
        kinds = [struct.unpack_from("<I", head, table + i * size)[0] for i in range(count)]
    except (OSError, OverflowError, struct.error):
        return None
    return None if _PT_INTERP in kinds else Obstacle.STATIC


def _privilege(path: str) -> Obstacle | None:
    if os.statvfs(path).f_flag & os.ST_NOSUID:
        return None
    status = os.stat(path)
    if status.st_mode & stat.S_ISUID and status.st_uid != os.getuid():
        return Obstacle.SETUID
    if status.st_mode & stat.S_ISGID and status.st_gid != os.getgid():
        return Obstacle.SETGID
    with suppress(OSError):
        if os.getuid() != 0 and os.getxattr(path, "security.capability"):
            return Obstacle.CAPABILITIES
    return None
