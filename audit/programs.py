"""Recognises programs that the loader will not audit."""

from __future__ import annotations

import os
import shutil
import stat
import struct
import sys

from cupatch.errors import printable

_ELF64_MAGIC = b"\x7fELF\x02"
_HEADER = struct.Struct("<32xQ14xHH")
_PT_INTERP = 3


def warn_if_unaudited(command: str) -> None:
    """Not an error: such a program may only be a launcher for the one that uses CUDA."""
    path = shutil.which(command)
    if path and (reason := _why_unaudited(path)):
        message = f"{path} is {reason}, so it ignores LD_AUDIT and its own calls are not seen."
        print(f"cupatch: {printable(message)}", file=sys.stderr, flush=True)


def _why_unaudited(path: str) -> str | None:
    try:
        status = os.stat(path)
        if status.st_mode & stat.S_ISUID and status.st_uid != os.getuid():
            return "setuid"
        if status.st_mode & stat.S_ISGID and status.st_gid != os.getgid():
            return "setgid"
        with open(path, "rb") as file:
            head = file.read(4096)
        if not head.startswith(_ELF64_MAGIC) or os.path.basename(path).startswith("ld-"):
            return None
        # Not pyelftools: importing it would double the time that `cupatch run` takes.
        table, size, count = _HEADER.unpack_from(head)
        kinds = [struct.unpack_from("<I", head, table + i * size)[0] for i in range(count)]
    except (OSError, OverflowError, struct.error):
        return None
    return None if _PT_INTERP in kinds else "statically linked"
