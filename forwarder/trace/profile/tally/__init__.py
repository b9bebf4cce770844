"""Adds up a profile's launches, waits and spans, in C. tally.h describes the structures."""

from __future__ import annotations

import ctypes
import functools
import heapq
from collections.abc import Callable, Iterator
from ctypes import (
    POINTER,
    byref,
    c_bool,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum

from cupatch.forwarder.trace import framing
from cupatch.forwarder.trace.calls import Call
from cupatch.forwarder.trace.framing import RECORD, WORD_BYTES
from cupatch.forwarder.trace.profile_data import HAS_CONTEXT
from cupatch.forwarder.trace.reader import Chunk, TraceFile
from cupatch.native_library import load_library

_LIBRARY = "lib/libcupatch-tally.so"
_MIN_TINY_RUN = 8
_EARLIEST, _LATEST = -(1 << 63), (1 << 63) - 1


class Role(IntEnum):
    WORK = 0
    WAIT = 1
    MEMORY = 2
    CAPTURED = 3


class _Stop(IntEnum):
    AT_END = 0
    AT_LIMIT = 1
    FOR_SITE = 2
    FOR_ARGUMENTS = 3
    AT_DAMAGE = 4
    FOR_MEMORY = 5


class Total(ctypes.Structure):
    _fields_ = (("count", c_uint64), ("nanoseconds", c_uint64))


class Work(ctypes.Structure):
    _fields_ = (("site", c_void_p), ("subject", c_uint64), ("total", Total), ("earlier", c_void_p))


class Sums(ctypes.Structure):
    """A `struct site`."""

    _fields_ = (
        ("role", c_uint32),
        ("line", c_uint32),
        ("launches", c_bool),
        ("may_use_host", c_bool),
        ("has_run", POINTER(c_bool)),
        ("last_work", c_void_p),
        ("calls", c_uint64),
        ("untimed_calls", c_uint64),
        ("wait_ns", c_uint64),
        ("startup_gpu_ns", c_uint64),
        ("hidden_waits", Total),
        ("tiny_calls", Total),
        ("idle_gaps", Total),
    )

    def works(self) -> list[Work]:
        """In the order of their first spans. They last as long as the tally."""
        found, address = [], self.last_work
        while address:
            found.append(Work.from_address(address))
            address = found[-1].earlier
        return found[::-1]


class Cursor(ctypes.Structure):
    _fields_ = (
        ("content", c_char_p),
        ("size", c_uint64),
        ("at", c_uint64),
        ("thread", c_uint32),
        ("copying_line", c_uint32),
        ("new_site", c_void_p),
        ("start", c_int64),
        ("site", c_void_p),
        ("gpu_ns", c_uint64),
        ("own_ns", c_int64),
        ("is_repeat", c_bool),
        ("next_span", c_uint64),
        ("tiny_count", c_uint64),
        ("tiny_launches", c_uint64 * 2 * _MIN_TINY_RUN),
    )


class SteadyState(ctypes.Structure):
    _fields_ = (("busy_ns", c_uint64), ("idle_ns", c_uint64))


_PROTOTYPES = {
    "new": (c_void_p,),
    "spans": (c_bool, c_void_p, c_char_p, c_size_t, POINTER(c_size_t)),
    "calls": (c_int, c_void_p, POINTER(Cursor), c_int64, c_char_p),
    "timeline": (c_bool, c_void_p, POINTER(SteadyState)),
    "free": (None, c_void_p),
}


@functools.cache
def _library() -> ctypes.CDLL:
    return load_library(_LIBRARY, "cupatch_tally_", _PROTOTYPES)


def _need_memory(has_had_it: object) -> None:
    if not has_had_it:
        raise MemoryError


def _launch_flags(file: TraceFile) -> bytes:
    """A byte for each number that a record can hold. The file's table may list any other."""
    flags = bytearray(HAS_CONTEXT)
    for number, function in file.process.functions.items():
        if function.launches_kernel and number in range(HAS_CONTEXT):
            flags[number] = True
    return bytes(flags)


class Tally:
    """That of one file, as a context manager.

    `new_site` must keep the sums that it returns. `decode` gets each allocation, free and copy that
    may use the host, after it has been added to the site in the cursor.
    """

    def __init__(
        self,
        file: TraceFile,
        new_site: Callable[[Call], Sums],
        decode: Callable[[Call, Cursor], None],
    ) -> None:
        self._file, self._new_site, self._decode = file, new_site, decode
        self._native = _library().cupatch_tally_new()
        _need_memory(self._native)
        self._launches = _launch_flags(file)
        self._limit = _EARLIEST

    def __enter__(self) -> Tally:
        return self

    def __exit__(self, *exception: object) -> None:
        _library().cupatch_tally_free(self._native)

    def add_all(self) -> SteadyState:
        for chunk in self._file.chunks_of_names:
            self._add_spans(chunk)
        self._add_calls()
        steady = SteadyState()
        _need_memory(_library().cupatch_tally_timeline(self._native, byref(steady)))
        return steady

    def _add_spans(self, chunk: Chunk) -> None:
        content = self._file.content(chunk)
        damage = c_size_t(size := len(content))
        _need_memory(_library().cupatch_tally_spans(self._native, content, size, byref(damage)))
        if damage.value < size:
            offset = chunk.offset + damage.value
            raise framing.damaged(self._file.process.path, offset, "an entry is impossible")

    def _add_calls(self) -> None:
        """In the order in which they began: each thread goes on until another's turn has come."""
        threads = map(self._turns_of, self._file.chunks_by_thread())
        waiting = [(_EARLIEST, number, turns) for number, turns in enumerate(threads)]
        while waiting:
            _, number, turns = heapq.heappop(waiting)
            self._limit = waiting[0][0] if waiting else _LATEST
            if (start := next(turns, None)) is not None:
                heapq.heappush(waiting, (start, number, turns))

    def _turns_of(self, chunks: list[Chunk]) -> Iterator[int]:
        """After each turn, yields when the thread's next call began."""
        process, add_calls = self._file.process, _library().cupatch_tally_calls
        cursor = Cursor(thread=chunks[0].thread)
        for chunk in chunks:
            content = self._file.content(chunk)
            cursor.content, cursor.size, cursor.at = content, len(content), 0
            while stop := add_calls(self._native, cursor, self._limit, self._launches):
                if stop == _Stop.AT_LIMIT:
                    yield cursor.start
                else:
                    self._help(stop, cursor, chunk, content)
            # It stopped at the chunk's end, or at damage, which this names.
            next(process.split(content, chunk.offset, RECORD.size, chunk.is_cut, cursor.at), None)

    def _help(self, stop: int, cursor: Cursor, chunk: Chunk, content: bytes) -> None:
        process, at = self._file.process, cursor.at
        _need_memory(stop != _Stop.FOR_MEMORY)
        if stop == _Stop.AT_DAMAGE:
            raise framing.damaged(process.path, chunk.offset + at, "a record is impossible")
        end = at + RECORD.unpack_from(content, at)[0] * WORD_BYTES
        call = Call(process, chunk.thread, content[at:end], chunk.offset + at)
        if stop == _Stop.FOR_SITE:
            cursor.new_site = ctypes.addressof(self._new_site(call))
        else:
            self._decode(call, cursor)
            cursor.at = end
