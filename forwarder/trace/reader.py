"""Opens trace files, and merges their calls."""

from __future__ import annotations

import heapq
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import BinaryIO, Protocol

from cupatch.forwarder.trace import framing
from cupatch.forwarder.trace.calls import Call
from cupatch.forwarder.trace.files import opened, warn_incomplete
from cupatch.forwarder.trace.filters import Filter
from cupatch.forwarder.trace.framing import CHUNK, HEADER, RECORD, Process


class CallFile(Protocol):
    """A trace or a recording."""

    process: Process

    def threads(self, wanted: Filter) -> list[Iterator[Call]]: ...


@dataclass(frozen=True)
class Chunk:
    thread: int
    offset: int
    """Of its content."""
    size: int
    is_cut: bool
    start_time: int


class TraceFile:
    """It is not kept open, since a run may have more ranks than a process has descriptors."""

    def __init__(self, path: str, keeps_spans: bool = True) -> None:
        """A report reads the spans itself, into less memory."""
        self.chunks: list[Chunk] = []
        self.chunks_of_names: list[Chunk] = []
        with opened(path) as file:
            start = file.read(HEADER.size)
            size = framing.header_size(path, start)
            self.process = Process(path, start + file.read(size - HEADER.size), keeps_spans)
            is_whole = self._index(file, size)
            is_whole &= os.fstat(file.fileno()).st_size >= self.process.least_size
        if not is_whole:
            warn_incomplete(path, "it has been cut short, so calls may be missing")
        elif self.process.stopped_early:
            warn_incomplete(path, "writing it failed, so its program's later calls are missing")

    def _index(self, file: BinaryIO, offset: int) -> bool:
        end = os.fstat(file.fileno()).st_size
        while offset + CHUNK.size <= end:
            file.seek(offset)
            header = file.read(CHUNK.size)
            # The process died as it took this room.
            if not any(header) and not file.read(framing.MAX_CHUNK_BYTES).strip(b"\0"):
                return True
            thread, size = self.process.chunk_header(header, offset)
            offset += CHUNK.size
            is_cut = offset + size > end
            if thread == 0:
                self.process.add_names(file.read(size), offset, is_cut)
                self.chunks_of_names.append(Chunk(thread, offset, size, is_cut, 0))
            else:
                first = RECORD.unpack(file.read(RECORD.size).ljust(RECORD.size, b"\0"))
                self.chunks.append(Chunk(thread, offset, size, is_cut, first[3]))
            offset += size
        return offset == end

    def content(self, chunk: Chunk) -> bytes:
        with opened(self.process.path) as file:
            return os.pread(file.fileno(), chunk.size, chunk.offset)

    def threads(self, wanted: Filter) -> list[Iterator[Call]]:
        return [self._calls(chunks, wanted) for chunks in self.chunks_by_thread()]

    def chunks_by_thread(self) -> list[list[Chunk]]:
        by_thread = defaultdict(list)
        for chunk in sorted(self.chunks, key=attrgetter("start_time")):
            by_thread[chunk.thread].append(chunk)
        return list(by_thread.values())

    def _calls(self, chunks: list[Chunk], wanted: Filter) -> Iterator[Call]:
        """Where a signal handler has made calls, a thread's chunks overlap in time."""
        later: Iterable[Call] = ()
        for chunk, following in itertools.zip_longest(chunks, chunks[1:]):
            calls = self._calls_in(chunk, wanted)
            if later:
                calls = iter(heapq.merge(later, calls, key=attrgetter("start_ns")))
            later = ()
            limit = following.start_time + self.process.clock_offset if following else math.inf
            for call in calls:
                if call.start_ns > limit:
                    later = [call, *calls]
                    break
                yield call

    def _calls_in(self, chunk: Chunk, wanted: Filter) -> Iterator[Call]:
        process, content = self.process, self.content(chunk)
        for start, end in process.split(content, chunk.offset, RECORD.size, chunk.is_cut):
            _, number, result, _, ended = RECORD.unpack_from(content, start)
            offset = chunk.offset + start
            if wanted.takes(process.function(number, offset), result != 0 or not ended):
                yield Call(process, chunk.thread, content[start:end], offset)


def merged_calls(files: Sequence[CallFile], wanted: Filter) -> Iterator[Call]:
    threads = (thread for file in files for thread in file.threads(wanted))
    return heapq.merge(*threads, key=attrgetter("start_ns"))
