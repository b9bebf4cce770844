"""Finds the driver that the dynamic loader would pick, without loading it."""

from __future__ import annotations

import os
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator

from cupatch.analysis.architectures import HOST
from cupatch.errors import DriverNotFoundError

SONAME = "libcuda.so.1"
ELF_MAGIC = b"\x7fELF"

_ELF_HEADER_BYTES = 64
_DEFAULT_FOLDERS = (
    f"/lib/{HOST.name}-linux-gnu",
    f"/usr/lib/{HOST.name}-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
)


def elf_identity(head: bytes) -> tuple[int, int, bool] | None:
    """An ELF header's type, its machine, and whether it is 64-bit and little-endian."""
    if len(head) < _ELF_HEADER_BYTES or not head.startswith(ELF_MAGIC):
        return None
    is_64_bit, is_little_endian = head[4] == 2, head[5] == 1
    kind, machine = struct.unpack_from("<HH" if is_little_endian else ">HH", head, 16)
    return kind, machine, is_64_bit and is_little_endian


def find_driver() -> str:
    """The first libcuda.so.1 in LD_LIBRARY_PATH, the loader's cache, or its default folders."""
    for path in _candidates():
        if _loader_stops_at(path):
            return os.path.abspath(path)
    raise DriverNotFoundError(
        SONAME,
        "it is in neither LD_LIBRARY_PATH nor the system's library folders",
        "Install the NVIDIA driver, or name a driver file.",
    )


def _candidates() -> Iterator[str]:
    if search_path := os.environ.get("LD_LIBRARY_PATH"):
        yield from (os.path.join(folder, SONAME) for folder in re.split("[:;]", search_path))
    yield from _cached_paths()
    yield from (os.path.join(folder, SONAME) for folder in _DEFAULT_FOLDERS)


def _cached_paths() -> list[str]:
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin") or shutil.which("ldconfig")
    if ldconfig is None:
        return []
    listing = subprocess.run([ldconfig, "-p"], capture_output=True, check=False).stdout
    return re.findall(rf"^\s*{re.escape(SONAME)} .* => (.+)$", os.fsdecode(listing), re.MULTILINE)


def _loader_stops_at(path: str) -> bool:
    """The loader passes over other architectures, but fails on a file that is no library."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            identity = elf_identity(file.read(_ELF_HEADER_BYTES))
    except OSError:
        return False
    return identity is None or identity[1:] == (HOST.elf_machine, True)
