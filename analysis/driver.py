"""Builds the model of a driver file."""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict

from cupatch.analysis.architectures import HOST
from cupatch.analysis.decoder import Decoder
from cupatch.analysis.elf import Image, Symbol
from cupatch.analysis.files import USE_REAL_DRIVER, driver_exports, is_patched, open_image
from cupatch.analysis.flow import Flow, follow
from cupatch.analysis.locate import find_driver
from cupatch.analysis.model import Driver, Entry, Shape
from cupatch.errors import DriverError

_VERSION = r"(\d{1,4}(?:\.\d{1,4}){1,2})"
# A driver holds many version strings. Only this file name, which it reads settings from, is sure
# to carry its own.
_PROFILE_PREFIX = b"/nvidia-application-profiles-"
_PROFILE_VERSION = re.compile(_VERSION.encode() + b"-rc")
_FILE_NAME_VERSION = re.compile(rf"libcuda\.so\.{_VERSION}")


def analyze(path: str | os.PathLike[str] | None = None) -> Driver:
    """Read a CUDA driver; by default, the one that the loader would pick.

    Raises `CupatchError` for a file that is not a driver, or is damaged.
    """
    path = find_driver() if path is None else os.fspath(path)
    with open_image(path) as image:
        exports = driver_exports(path, image)
        entries = _entries(path, image, exports)
        digest = hashlib.sha256(image.data).hexdigest()
        version = _version(path, image)
        return Driver(os.path.abspath(path), version, image.architecture.name, digest, entries)


def check_driver(path: str) -> None:
    """Refuse a file that programs cannot use as their driver. A patched copy is one."""
    with open_image(path) as image:
        if image.architecture != HOST:
            cause = f"it is built for {image.architecture.name}, and this machine is {HOST.name}"
            raise DriverError(path, cause, USE_REAL_DRIVER)
        if not image.symbols or not is_patched(image):
            _refuse_link_stub(path, image, driver_exports(path, image))


def follow_entry(driver: Driver, entry: Entry) -> Flow:
    """The instructions behind one entry of a model."""
    with open_image(driver.path) as image:
        symbol = next(s for s in driver_exports(driver.path, image) if s.name == entry.name)
        return follow(image, Decoder(image), symbol)


def _entries(path: str, image: Image, exports: list[Symbol]) -> tuple[Entry, ...]:
    _refuse_link_stub(path, image, exports)
    addresses = {symbol.address for symbol in exports}
    holders = defaultdict(list)
    for word, value in image.pointers.items():
        if value in addresses:
            holders[value].append(word)

    decoder = Decoder(image)
    entries = []
    for symbol in exports:
        name, address = symbol.name, symbol.address
        lookup_pointers = tuple(sorted(holders[address]))
        if forwarding := follow(image, decoder, symbol).forwarding:
            shape, slot, _ = forwarding
            entries.append(Entry(name, address, shape, slot, image.pointers[slot], lookup_pointers))
        else:
            entries.append(Entry(name, address, Shape.DIRECT, None, None, lookup_pointers))
    return tuple(entries)


def _refuse_link_stub(path: str, image: Image, exports: list[Symbol]) -> None:
    decoder = Decoder(image)
    results = (follow(image, decoder, symbol).constant_result for symbol in exports)
    first = next(results)
    if first and all(result == first for result in results):
        cause = "it is the CUDA toolkit's link stub: every function only returns an error"
        raise DriverError(path, cause, USE_REAL_DRIVER)


def _version(path: str, image: Image) -> str | None:
    position = 0
    while (position := image.data.find(_PROFILE_PREFIX, position)) >= 0:
        position += len(_PROFILE_PREFIX)
        if found := _PROFILE_VERSION.match(image.data[position : position + 32]):
            return found[1].decode()
    named = _FILE_NAME_VERSION.fullmatch(os.path.basename(os.path.realpath(path)))
    return named[1] if named else None
