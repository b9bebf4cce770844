"""Goes through profiles once, and adds up a report.

The first call that a piece of code makes is start-up: it loads kernels and fills caches. It counts
in the totals, but only the repeats make up the steady state, and only their work has findings.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from cupatch.forwarder.api.row import Category, Effect, Memory, Row
from cupatch.forwarder.api.rows import row_of
from cupatch.forwarder.trace.calls import Call
from cupatch.forwarder.trace.framing import RECORD
from cupatch.forwarder.trace.profile.findings import Kind
from cupatch.forwarder.trace.profile.host_copies import host_sides, may_use_host
from cupatch.forwarder.trace.profile.memory import Allocations
from cupatch.forwarder.trace.profile.report import Cost, ProcessMemory, Report
from cupatch.forwarder.trace.profile.round_trips import add_round_trips
from cupatch.forwarder.trace.profile.sites import NO_LINE, Line, split_at_users_line
from cupatch.forwarder.trace.profile.tally import Cursor, Role, Sums, Tally
from cupatch.forwarder.trace.profile_data import STARTS_WORK
from cupatch.forwarder.trace.reader import TraceFile
from cupatch.forwarder.trace.spans import Source, Subject
from cupatch.forwarder.trace.summary import UNNAMED
from cupatch.forwarder.trace.symbols import Frame

# Below this size, pinned memory would hardly be quicker.
_MIN_PAGEABLE_BYTES = 1 << 16
_MAX_KNOWN_COPIES = 1 << 14


def report_on(files: Iterable[TraceFile]) -> Report:
    report = Report()
    for file in files:
        _Process(report, file).add_all()
    return report


@dataclass(slots=True)
class _Site:
    """The calls of one function or kernel, from one stack and range."""

    row: Row
    name: str
    is_copy: bool
    line: Line
    stack: tuple[Frame, ...]
    ranges: set[str]
    sums: Sums


def _role_of(call: Call, row: Row) -> Role:
    if row.allocates or row.frees:
        return Role.MEMORY
    if call.category == Category.SYNC:
        return Role.WAIT
    return Role.WORK if call._context[2] & STARTS_WORK else Role.CAPTURED


class _Process:
    def __init__(self, report: Report, file: TraceFile) -> None:
        self._report, self._file, self._profile = report, file, file.process.profile
        self._sites: dict[int, _Site] = {}
        """By the address of their sums."""
        self._line_numbers = {NO_LINE: 0}
        self._has_run: defaultdict[tuple[object, ...], ctypes.c_bool] = defaultdict(ctypes.c_bool)
        self._allocations = Allocations()
        self._host_sides: dict[tuple[int, bytes], tuple[list[int], int]] = {}

    def add_all(self) -> None:
        report, process = self._report, self._file.process
        with Tally(self._file, self._new_site, self._add_arguments) as tally:
            steady = tally.add_all()
            for site in self._sites.values():
                self._add_site(site)
        report.steady_ns += steady.busy_ns + steady.idle_ns
        report.steady_busy_ns += steady.busy_ns
        add_round_trips(report, self._profile)
        report.dropped_records += self._profile.lost_records
        if (why := self._profile.why_events) and why not in report.why_events:
            report.why_events.append(why)
        if (peak := self._allocations.peak()).bytes:
            timeline = self._allocations.timeline
            report.memory.append(ProcessMemory(process.host, process.pid, peak, timeline))

    def _new_site(self, call: Call) -> Sums:
        row, stack = row_of(call.function), call.stack
        name = (call.kernel or UNNAMED) if row.launches else row.name
        line, inner_frames = split_at_users_line(stack)
        is_copy = call.category == Category.COPY
        sums = Sums(
            role=_role_of(call, row),
            line=self._line_numbers.setdefault(line, len(self._line_numbers)),
            launches=bool(row.launches),
            may_use_host=is_copy and may_use_host(call.function),
            has_run=ctypes.pointer(self._has_run[inner_frames, name]),
        )
        site = _Site(row, name, is_copy, line, stack, {*call.ranges}, sums)
        self._sites[ctypes.addressof(sums)] = site
        return sums

    def _add_arguments(self, call: Call, cursor: Cursor) -> None:
        site = self._sites[cursor.site]
        if site.sums.role == Role.MEMORY:
            self._add_memory_call(call, site)
        else:
            self._add_copy(call, site, cursor)

    def _add_copy(self, call: Call, site: _Site, cursor: Cursor) -> None:
        addresses, size = self._host_sides_of(call, cursor.site)
        if not addresses:
            return
        cursor.copying_line = site.sums.line
        is_pageable = not all(map(self._allocations.is_known, addresses))
        blocks = is_pageable or Effect.SHOWS_DEVICE_WRITES in site.row.effects
        call_ns = (call.duration_ns or 0) * blocks
        site.sums.wait_ns += call_ns
        if not cursor.is_repeat:
            return
        copy_ns = cursor.gpu_ns
        if is_pageable and size >= _MIN_PAGEABLE_BYTES:
            # The CPU's staging of it is a large part, and is in no span.
            copy_ns = max(copy_ns, cursor.own_ns)
            self._report.note(Kind.PAGEABLE_COPY, site.line, copy_ns)
        self._report.note(Kind.HIDDEN_WAIT, site.line, max(call_ns - copy_ns, 0))

    def _host_sides_of(self, call: Call, site_address: int) -> tuple[list[int], int]:
        """Decoding arguments is slow, and a loop repeats its copies."""
        key = site_address, call._record[RECORD.size :]
        if key not in self._host_sides:
            if len(self._host_sides) == _MAX_KNOWN_COPIES:
                self._host_sides.clear()
            self._host_sides[key] = host_sides(call)
        return self._host_sides[key]

    def _add_memory_call(self, call: Call, site: _Site) -> None:
        if site.row.allocates:
            self._allocations.allocate(call, site.row.allocates, site.line)
        elif site.row.frees:
            freed = self._allocations.free(call, site.row.frees)
            for allocation in (each for each in freed if each.kind is not Memory.POOLED):
                cost = allocation.call_ns + (call.duration_ns or 0) // len(freed)
                self._report.note(Kind.ALLOCATION_IN_LOOP, allocation.line, cost)

    def _add_site(self, site: _Site) -> None:
        report, sums = self._report, site.sums
        report.untimed_calls += sums.untimed_calls
        report.startup_gpu_ns += sums.startup_gpu_ns
        if sums.wait_ns:
            report.lines[site.line].wait_ns += sums.wait_ns
        # The copy before such a wait has been counted.
        if sums.hidden_waits.count:
            report.note(Kind.HIDDEN_WAIT, site.line, sums.hidden_waits.nanoseconds, count=0)
        for kind, total in (Kind.TINY_KERNELS, sums.tiny_calls), (Kind.IDLE_GAP, sums.idle_gaps):
            if total.count:
                report.note(kind, site.line, total.nanoseconds, total.count)
        # One copy may be several pieces of work.
        if calls := sums.calls if site.is_copy else sums.untimed_calls:
            self._add_cost(site, site.name, bool(site.row.launches), Cost(calls))
        for work in sums.works():
            self._add_work(
                site, Subject.of(work.subject), Cost(work.total.count, work.total.nanoseconds)
            )

    def _add_work(self, site: _Site, subject: Subject, cost: Cost) -> None:
        self._report.has_event_times |= subject.source == Source.EVENTS
        self._report.has_cupti_times |= subject.source != Source.EVENTS
        if subject.source == Source.KERNEL:
            name = self._profile.kernel_of(subject)
            self._add_cost(site, name or (site.name if site.row.launches else UNNAMED), True, cost)
        elif site.is_copy:
            self._add_cost(site, site.name, False, Cost(0, cost.gpu_ns))
        elif subject.kind:
            self._add_cost(site, f"{subject.kind} in {site.row.name}", False, cost)
        else:
            self._add_cost(site, site.name, bool(site.row.launches), cost)

    def _add_cost(self, site: _Site, name: str, is_kernel: bool, cost: Cost) -> None:
        report = self._report
        report.stacks[site.stack, name] += cost.gpu_ns
        report.gpu_ns += cost.gpu_ns
        for total in (
            report.lines[site.line],
            (report.kernels if is_kernel else report.other_work)[name],
            *(report.ranges[each] for each in sorted(site.ranges)),
        ):
            total.calls += cost.calls
            total.gpu_ns += cost.gpu_ns
