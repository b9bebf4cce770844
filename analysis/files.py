"""Opens what should be a driver, and says what it is when it is not one."""

from __future__ import annotations

import mmap
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from cupatch.analysis.architectures import BY_ELF_MACHINE, Architecture
from cupatch.analysis.elf import DamagedElfError, Image, Symbol
from cupatch.analysis.locate import ELF_MAGIC, elf_identity
from cupatch.errors import DriverError, PatchedDriverError, os_cause
from cupatch.installed import CLIENT_NAME

MAX_FILE_BYTES = 2 << 30
MAX_EXPORTS = 4096
USE_REAL_DRIVER = "Name the NVIDIA driver's libcuda.so.1 (`ldconfig -p | grep libcuda` shows it)."
_COPY_AGAIN = "Reinstall the driver, or copy the file again."

_EXPORT_NAME = re.compile(r"cu[A-Z]")
_LINKER_SCRIPT = re.compile(rb"\b(INPUT|GROUP|OUTPUT_FORMAT)\s*\(")
_OTHER_MACHINES = {
    3: "32-bit x86",
    21: "ppc64",
    40: "32-bit Arm",
    62: "x32",
    183: "32-bit or big-endian aarch64",
    243: "RISC-V",
}
_SHARED_OBJECT = 3
# Real drivers name WSL's files too, but the smallest of them is several times this size.
_MAX_WSL_LOADER_BYTES = 2 << 20
_WSL_MARKS = (b"libdxcore.so", b"/dev/dxg", b"/usr/lib/wsl", b"libcuda.so.1.1\0")


@contextmanager
def open_image(path: str) -> Iterator[Image]:
    """Map a shared library. Damage found while the block runs is a `DriverError` too."""
    with _map_file(path) as data:
        architecture = _check_identity(path, data[:4096])
        try:
            yield Image(data, architecture)
        except DamagedElfError as error:
            raise DriverError(path, f"it is truncated or damaged: {error}", _COPY_AGAIN) from None


def _map_file(path: str) -> mmap.mmap:
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise DriverError(path, "it is a folder", "Name the libcuda.so.1 file itself.")
        if not stat.S_ISREG(status.st_mode):
            raise DriverError(path, "it is not a regular file", USE_REAL_DRIVER)
        if status.st_size == 0:
            cause = "it is empty, like the placeholders left in container images"
            raise DriverError(path, cause, USE_REAL_DRIVER)
        if status.st_size > MAX_FILE_BYTES:
            raise DriverError(path, "it is larger than the limit of 2 GiB", USE_REAL_DRIVER)
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except FileNotFoundError:
        cause = "it is a link to a missing file" if os.path.islink(path) else "no such file"
        raise DriverError(path, cause, USE_REAL_DRIVER) from None
    except OSError as error:
        cause = f"it cannot be read: {os_cause(error)}"
        raise DriverError(path, cause, "Check the path and its permissions.") from None


def _check_identity(path: str, head: bytes) -> Architecture:
    if not head.startswith(ELF_MAGIC[: len(head)]):
        if _LINKER_SCRIPT.search(head):
            raise DriverError(path, "it is a linker script, not a library", USE_REAL_DRIVER)
        raise DriverError(path, "it is not an ELF file", USE_REAL_DRIVER)
    identity = elf_identity(head)
    if identity is None:
        raise DriverError(path, "it is truncated: its ELF header is cut short", _COPY_AGAIN)
    kind, machine, is_64_bit_little_endian = identity
    if machine not in BY_ELF_MACHINE or not is_64_bit_little_endian:
        name = _OTHER_MACHINES.get(machine, f"ELF machine {machine}")
        cause = f"it is built for another architecture ({name})"
        raise DriverError(path, cause, "cupatch reads x86-64 and aarch64 drivers: name one.")
    if kind != _SHARED_OBJECT:
        raise DriverError(path, "it is not a shared library", USE_REAL_DRIVER)
    return BY_ELF_MACHINE[machine]


def is_patched(image: Image) -> bool:
    return CLIENT_NAME in image.tag_strings("DT_NEEDED")


def driver_exports(path: str, image: Image) -> list[Symbol]:
    """The driver functions of an unpatched driver, by name. Anything else is refused."""
    exports = {
        symbol.name: symbol
        for symbol in image.symbols
        if symbol.exported_function and _EXPORT_NAME.match(symbol.name)
    }
    if "cuInit" not in exports:
        raise DriverError(path, "it is not a CUDA driver: it exports no cuInit", USE_REAL_DRIVER)
    if is_patched(image):
        raise PatchedDriverError(
            path,
            "it is already patched: `cupatch patch` wrote this copy",
            "Name the original driver; manifest.json in the bundle has its version and hash.",
        )
    if len(image.data) <= _MAX_WSL_LOADER_BYTES and any(
        image.data.find(mark, 0) >= 0 for mark in _WSL_MARKS
    ):
        raise DriverError(
            path,
            "it is WSL's loader library, which only passes calls on to the driver",
            "Name the driver itself: libcuda.so.1.1 under /usr/lib/wsl/drivers.",
        )
    if len(exports) > MAX_EXPORTS:
        raise DriverError(path, f"it exports more than {MAX_EXPORTS} functions", USE_REAL_DRIVER)
    for symbol in exports.values():
        if not image.is_code(symbol.address):
            raise DamagedElfError(f"{symbol.name} lies outside its code")
    return sorted(exports.values())
