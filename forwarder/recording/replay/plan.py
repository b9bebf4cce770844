"""What a replay must know before its first call. Reading it also checks the whole file."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Iterator

from cupatch.errors import ReplayError
from cupatch.forwarder.api.row import Category, Memory, Role
from cupatch.forwarder.recording.format.reader import Recording, skip_queries
from cupatch.forwarder.recording.format.scanning import Skip
from cupatch.forwarder.recording.inspect.faults import KERNEL_FAULTS, Suspects
from cupatch.forwarder.recording.inspect.model import Model, Step
from cupatch.forwarder.trace.schema import FunctionInfo

# The driver honours a request for an address only at a multiple of this.
RESERVATION_GRAIN = 32 << 20
EMULATED = (Memory.DEVICE, Memory.POOLED, Memory.MANAGED)

# It passes steps on, and may show how far they have come under this title.
Progress = Callable[[str, Recording, Iterator[Step]], Iterator[Step]]


def _skip_work(function: FunctionInfo) -> Skip:
    is_work = function.category in (Category.LAUNCH, Category.COPY, Category.SYNC)
    return skip_queries(function) or (Skip.WITHIN_TURN if is_work else Skip.NEVER)


class Plan:
    def __init__(self, recording: Recording, until: int | None, progress: Progress) -> None:
        self.recording, self.until, self.progress = recording, until, progress
        self.model = Model()
        """As it is where the replay stops."""
        self.needs_gpu = False
        self.last_turns: dict[int, int] = {}
        """By thread, a call after which the thread has no further turn."""
        self.faults: dict[int, int] = {}
        """For each fault of a kernel, the last call that reported it."""
        self.suspects = range(0)
        """The calls among which the first of those faults began."""
        self._ranges: set[tuple[int, int]] = set()
        self._own_ranges: set[tuple[int, int]] = set()
        for step in progress("reading", recording, self.model.steps(recording, until, _skip_work)):
            self._add(step)
        self.calls = recording.call_count
        if until and until > self.calls:
            raise ReplayError(recording.path, f"it has only {self.calls} calls", "Lower --until.")
        if until:
            self.model.look_ahead_for_contexts(recording, until)

    def _add(self, step: Step) -> None:
        call = step.call
        self.last_turns[call.thread] = call.number
        self.needs_gpu |= call.row.role is Role.INITIALIZES and not call.failed
        if call.result and call.result in KERNEL_FAULTS:
            if not self.faults:
                self.suspects = Suspects(self.recording, call).numbers
            self.faults[call.result] = call.number
        for allocation in step.made:
            if allocation.kind in EMULATED:
                self._add_range(allocation.start, allocation.end)
            elif allocation.kind in (Memory.REGISTERED, Memory.BORROWED):
                self._own_ranges.add(_widened(allocation.start, allocation.end, mmap.PAGESIZE))
        if call.row.role is Role.RESERVES_ADDRESSES and (start := call.output("ptr")):
            self._add_range(start, start + call.word("size"))

    def _add_range(self, start: int, end: int) -> None:
        self._ranges.add(_widened(start, end, RESERVATION_GRAIN))

    def device_ranges(self) -> list[tuple[int, int]]:
        return covering(self._ranges, RESERVATION_GRAIN)

    def programs_own_ranges(self) -> list[tuple[int, int]]:
        """Of host memory that the recorder could not place, and so lies among the libraries."""
        return covering(self._own_ranges, mmap.PAGESIZE)


def covering(ranges: Iterable[tuple[int, int]], grain: int) -> list[tuple[int, int]]:
    """The starts and ends of the fewest ranges that cover these in whole grains."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(_widened(*each, grain) for each in ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _widened(start: int, end: int, grain: int) -> tuple[int, int]:
    return start - start % grain, end + -end % grain
