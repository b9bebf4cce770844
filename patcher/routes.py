"""Lays out the stubs and routes that a patched copy gains. common/route.h defines their format.

Symbols and lookup pointers lead to an export's stub, and through the client to the export itself,
so its shutdown test and error log still run. Its slot leads to a second stub, which catches calls
that found the export some other way.
"""

from __future__ import annotations

import struct
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

from cupatch.analysis.architectures import Architecture
from cupatch.analysis.model import Driver
from cupatch.patcher.stubs import STUB_SIZES, stub_code

CLIENT_ENTRY = "cupatch_enter"

_ROUTE_SIZE = 64
_TABLE_SIZE = 64
_DRIVER_CODE, _NAME, _STUB, _TABLE, _KIND = 8, 16, 24, 32, 40
_TABLE_COUNT = 8
_UINT32 = struct.Struct("<I")


class Kind(IntEnum):
    EXPORT = 0
    SLOT = 1


@dataclass(frozen=True)
class Route:
    name: str
    kind: Kind
    driver_code: int
    redirected_words: tuple[int, ...]
    """The driver's own pointers that must now hold this route's stub."""


def plan_routes(driver: Driver) -> list[Route]:
    """A route for each export, then one for each slot that belongs to a single export."""
    users = Counter(entry.slot for entry in driver.entries)
    taken = set(users)
    routes = []
    for entry in driver.entries:
        words = tuple(word for word in entry.lookup_pointers if word not in taken)
        taken.update(words)
        routes.append(Route(entry.name, Kind.EXPORT, entry.address, words))
    for entry in driver.entries:
        if entry.slot is not None and entry.target is not None and users[entry.slot] == 1:
            routes.append(Route(entry.name, Kind.SLOT, entry.target, (entry.slot,)))
    return routes


@dataclass(frozen=True)
class Layout:
    """The two new segments. Their sizes do not depend on their addresses."""

    architecture: Architecture
    routes: list[Route]
    code_address: int = 0
    data_address: int = 0

    def stub_address(self, index: int) -> int:
        return self.code_address + index * STUB_SIZES[self.architecture]

    def route_address(self, index: int) -> int:
        return self.data_address + _TABLE_SIZE + index * _ROUTE_SIZE

    def code(self) -> bytes:
        return b"".join(
            stub_code(self.architecture, self.stub_address(index), self.route_address(index))
            for index in range(len(self.routes))
        )

    def data(self) -> bytes:
        """The table, the routes and their names. The loader fills in the pointers."""
        data = bytearray(_TABLE_SIZE + len(self.routes) * _ROUTE_SIZE)
        _UINT32.pack_into(data, _TABLE_COUNT, len(self.routes))
        for index, route in enumerate(self.routes):
            _UINT32.pack_into(data, _TABLE_SIZE + index * _ROUTE_SIZE + _KIND, route.kind)
            data += route.name.encode("latin-1") + b"\0"
        return bytes(data)

    def own_pointers(self) -> dict[int, int]:
        """Each pointer in the new data, with the address that it holds."""
        pointers = {self.data_address: self.route_address(0)}
        name = self.route_address(len(self.routes))
        for index, route in enumerate(self.routes):
            start = self.route_address(index)
            pointers[start + _DRIVER_CODE] = route.driver_code
            pointers[start + _NAME] = name
            pointers[start + _STUB] = self.stub_address(index)
            pointers[start + _TABLE] = self.data_address
            name += len(route.name) + 1
        return pointers

    def client_pointers(self) -> list[int]:
        """The words that the loader must point at the client's entry."""
        return [self.route_address(index) for index in range(len(self.routes))]

    def redirected_pointers(self) -> dict[int, int]:
        """Each slot and lookup pointer, with its stub."""
        return {
            word: self.stub_address(index)
            for index, route in enumerate(self.routes)
            for word in route.redirected_words
        }

    def symbol_addresses(self) -> dict[str, int]:
        return {
            route.name: self.stub_address(index)
            for index, route in enumerate(self.routes)
            if route.kind is Kind.EXPORT
        }
