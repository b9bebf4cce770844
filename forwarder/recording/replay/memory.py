"""Gives allocations their recorded addresses, since pointers hide in arguments and in data.

No allocator can be asked for an address, so device memory is mapped with the virtual memory API,
and host memory with mmap. The driver packs small allocations, so several may share a page.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cupatch.forwarder.api.row import Memory
from cupatch.forwarder.recording.inspect.allocations import Allocation
from cupatch.forwarder.recording.replay.driver import CannotReplayError, Driver
from cupatch.forwarder.recording.replay.invocation import view_of

DEVICE_PAGE_BYTES = 2 << 20
_ON_DEVICE = _PINNED_TYPE = 1
_READ_WRITE = 3
_PORTABLE_AND_MAPPED = 3
_LEGACY_STREAM = 1
_PROT_NONE, _MAP_FIXED = 0, 0x10
# Linux allows a process 65,530 mappings.
_MAX_HOST_RESERVATIONS = 1 << 14

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


@dataclass(eq=False)
class _Mapping:
    start: int
    end: int
    users: int = 0


class _Pages(ABC):
    """Mappings that last while any allocation touches them."""

    def __init__(self) -> None:
        self._mappings: list[_Mapping] = []
        self._held: dict[Allocation, list[_Mapping]] = {}

    @abstractmethod
    def _map(self, start: int, size: int) -> None: ...

    @abstractmethod
    def _unmap(self, start: int, size: int) -> None: ...

    def hold(self, allocation: Allocation, page: int) -> None:
        start, end = (
            allocation.start - allocation.start % page,
            allocation.end + -allocation.end % page,
        )
        first = bisect_right(self._mappings, start, key=lambda mapping: mapping.end)
        last = bisect_left(self._mappings, end, key=lambda mapping: mapping.start)
        held = self._mappings[first:last]
        edges = [start, *(edge for mapping in held for edge in (mapping.start, mapping.end)), end]
        for gap_start, gap_end in zip(edges[::2], edges[1::2], strict=True):
            if gap_start < gap_end:
                self._map(gap_start, gap_end - gap_start)
                held.append(_Mapping(gap_start, gap_end))
                insort(self._mappings, held[-1], key=lambda mapping: mapping.start)
        for mapping in held:
            mapping.users += 1
        self._held[allocation] = held

    def release(self, allocation: Allocation) -> None:
        for mapping in self._held.pop(allocation, ()):
            mapping.users -= 1
            if not mapping.users:
                self._mappings.remove(mapping)
                self._unmap(mapping.start, mapping.end - mapping.start)


def _taken(start: int, size: int, why: str = "") -> CannotReplayError:
    return CannotReplayError(
        f"the {size} bytes at its recorded address {start:#x} are not to be had{why}"
    )


def _map_on_host(start: int, size: int, protection: int, flags: int = 0) -> bool:
    mapped = _libc.mmap(
        start, size, protection, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | flags, -1, 0
    )
    if mapped != start:
        _libc.munmap(mapped, size)
    return bool(mapped == start)


class _HostPages(_Pages):
    def __init__(self) -> None:
        super().__init__()
        self._reserved: list[tuple[int, int]] = []

    def reserve(self, ranges: Sequence[tuple[int, int]]) -> None:
        """They are in order. One that is taken now may be free when it is needed."""
        self._reserved = [
            (start, end)
            for start, end in ranges[:_MAX_HOST_RESERVATIONS]
            if _map_on_host(start, end - start, _PROT_NONE)
        ]

    def _is_reserved(self, start: int, size: int) -> bool:
        place = bisect_right(self._reserved, start, key=lambda each: each[0])
        return place > 0 and start + size <= self._reserved[place - 1][1]

    def _map(self, start: int, size: int) -> None:
        flags = _MAP_FIXED if self._is_reserved(start, size) else 0
        if not _map_on_host(start, size, mmap.PROT_READ | mmap.PROT_WRITE, flags):
            raise _taken(start, size, " (if that is by chance, another try will get them)")

    def _unmap(self, start: int, size: int) -> None:
        if self._is_reserved(start, size):
            _map_on_host(start, size, _PROT_NONE, _MAP_FIXED)
        else:
            _libc.munmap(start, size)


class _DevicePages(_Pages):
    def __init__(self, driver: Driver) -> None:
        super().__init__()
        self._driver = driver

    def _map(self, start: int, size: int) -> None:
        driver = self._driver
        device = driver.ask("cuCtxGetDevice")
        properties = struct.pack("<iiii16x", _PINNED_TYPE, 0, _ON_DEVICE, device)
        handle = driver.ask("cuMemCreate", size, properties, 0)
        driver.call("cuMemMap", start, size, 0, handle, 0)
        driver.call("cuMemRelease", handle)
        access = struct.pack("<iii", _ON_DEVICE, device, _READ_WRITE)
        driver.call("cuMemSetAccess", start, size, access, 1)

    def _unmap(self, start: int, size: int) -> None:
        self._driver.call("cuMemUnmap", start, size)


class ReplayMemory:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._host, self._device = _HostPages(), _DevicePages(driver)
        self._room = ctypes.create_string_buffer(0)

    def reserve(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Before any context exists, whose own memory could take them."""
        for start, end in ranges:
            found = ctypes.c_uint64()
            self._driver.attempt(
                "cuMemAddressReserve", ctypes.byref(found), end - start, 0, start, 0
            )
            if found.value != start:
                raise _taken(start, end - start)

    def reserve_on_host(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Before the driver starts, since it and each new thread map much at random addresses."""
        self._host.reserve(ranges)

    def make(self, allocation: Allocation) -> None:
        if not allocation.kind.is_on_host:
            self._device.hold(allocation, DEVICE_PAGE_BYTES)
            return
        self._host.hold(allocation, mmap.PAGESIZE)
        if allocation.kind != Memory.BORROWED:
            start, size = allocation.start, allocation.size
            self._driver.call("cuMemHostRegister_v2", start, size, _PORTABLE_AND_MAPPED)

    def unregister(self, allocation: Allocation) -> None:
        self._driver.call("cuMemHostUnregister", allocation.start)

    def end(self, allocation: Allocation) -> None:
        (self._host if allocation.kind.is_on_host else self._device).release(allocation)

    def write(self, allocation: Allocation, address: int, content: bytes) -> None:
        if allocation.kind.is_on_host:
            ctypes.memmove(address, content, len(content))
            return
        self._driver.call("cuMemcpyHtoD_v2", address, content, len(content))
        self._driver.call("cuStreamSynchronize", _LEGACY_STREAM)

    def read(self, allocation: Allocation, address: int, size: int) -> memoryview:
        """It lasts until the next read. New memory for each would cost more than the copy."""
        if allocation.kind.is_on_host:
            return view_of(address, size)
        if size > len(self._room):
            self._room = ctypes.create_string_buffer(size)
        self._driver.call("cuMemcpyDtoH_v2", self._room, address, size)
        return memoryview(self._room).cast("B")[:size]
