"""A profile's GPU times, as `struct gpu_span_entry` has them. There may be millions, so they are
kept in columns, and read in runs."""

from __future__ import annotations

import bisect
import itertools
import operator
import re
from array import array
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

ENTRY_KIND = 8
BODY_BYTES = 40
_HEADER_BYTES = 8
_ENTRY_WORDS = 6
# Entries of the usual size, one after another, all of one thread.
RUN = re.compile(rb"(\x06\x00\x08\x00....).{40}(?:\1.{40})*+", re.DOTALL)


class Source(IntEnum):
    EVENTS = 1
    KERNEL = 2
    COPY = 3
    FILL = 4


class GpuSpan(NamedTuple):
    """A stretch of the GPU's work."""

    start_ns: int
    """Since 1970, on the program's clock."""
    duration_ns: int
    device: int
    stream: int
    """The handle. It is 1 for the legacy default stream, and 2 for a thread's own."""
    kind: str | None = None
    """`kernel`, `copy` or `fill`. None if it is from events, and so is the call's whole work."""
    kernel: str | None = None


_KINDS: dict[int, str] = {each: each.name.lower() for each in Source if each is not Source.EVENTS}


class Subject(NamedTuple):
    """A span's last word."""

    kernel: int
    device: int
    source: int

    @classmethod
    def of(cls, word: int) -> Subject:
        return cls(word & 0xFFFFFFFF, word >> 32 & 0xFFFF, word >> 48 & 0xFFFF)

    @property
    def kind(self) -> str | None:
        return _KINDS.get(self.source)


def _is_ascending(numbers: Sequence[float]) -> bool:
    return all(map(operator.le, numbers, itertools.islice(numbers, 1, None)))


class Spans:
    """One thread's. After `sort`, they are in the order of their calls."""

    def __init__(self) -> None:
        self._columns = tuple(array("q") for _ in range(_ENTRY_WORDS - 1))
        self.call_starts, self.starts, self.ends, self.streams, self.subjects = self._columns
        self._is_sorted = True

    def add_one(self, body: bytes) -> None:
        if len(body) < BODY_BYTES:
            raise ValueError("a span is too short")
        self.add_run(bytes(_HEADER_BYTES) + body[:BODY_BYTES])

    def add_run(self, entries: bytes) -> None:
        words = array("q", entries)
        columns = [words[place::_ENTRY_WORDS] for place in range(1, _ENTRY_WORDS)]
        call_starts, starts, ends, *_ = columns
        if any(map(operator.lt, ends, starts)):
            raise ValueError("a span ends before it starts")
        self._is_sorted = self._is_sorted and _is_ascending(self.call_starts[-1:] + call_starts)
        for column, more in zip(self._columns, columns, strict=True):
            column.extend(more)

    def sort(self) -> None:
        if not self._is_sorted:
            order = array("q", sorted(range(len(self.starts)), key=self.call_starts.__getitem__))
            for column in self._columns:
                column[:] = array("q", map(column.__getitem__, order))
            self._is_sorted = True

    def of_call(self, call_start: int) -> list[int]:
        """Their places, in the order in which they began."""
        self.sort()
        first = bisect.bisect_left(self.call_starts, call_start)
        places = range(first, bisect.bisect_right(self.call_starts, call_start, first))
        return sorted(places, key=self.starts.__getitem__)
