"""The parts of a trace, as trace/trace_format.h lays them out."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

from cupatch.errors import TraceError
from cupatch.forwarder.trace import spans
from cupatch.forwarder.trace.profile_data import HAS_CONTEXT, ProfileData
from cupatch.forwarder.trace.schema import SCHEMA_FAULTS, FunctionInfo, parse_schema

MAGIC = b"\x89cupatch trace\r\n"
PROFILE_VERSION = VERSION = 2
HEADER = struct.Struct("<16sIIIIqII16s64s64s")
CHUNK = struct.Struct("<IIQ")
CHUNK_MARK = 0x4B4E4843
RECORD = struct.Struct("<HHiqq")
KERNEL = struct.Struct("<Q")
WORD_BYTES = 8
FUNCTION_IN_TOTALS = 0xFFFF
MAX_CHUNK_BYTES = MAX_SCHEMA_BYTES = 1 << 24

_NAME = struct.Struct("<HHI")
_NAME_OF_KERNEL, _NAME_OF_FUNCTION, _NAME_OF_TOTAL = 1, 2, 3
_TOTAL = struct.Struct("<4xIIIQQ8x")
_BLOCK_BYTES = 4096


def damaged(path: str, offset: int, what: str) -> TraceError:
    return TraceError(path, f"it is damaged at offset {offset} ({what})", "Use another copy of it.")


def check_version(path: str, found: int, newest: int) -> None:
    if not 1 <= found <= newest:
        cause = f"its format is version {found}, and this release reads up to version {newest}"
        raise TraceError(path, cause, "Upgrade cupatch.")


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode(errors="backslashreplace")


def header_size(path: str, start: bytes) -> int:
    """How much `Process` needs, given the first HEADER.size bytes."""
    if not start.startswith(MAGIC):
        cause = "it is not a cupatch trace or recording" if start else "it is empty"
        raise TraceError(path, cause, "Name a file that `cupatch trace -o` or `record` wrote.")
    if len(start) < HEADER.size:
        raise damaged(path, len(start), "it ends inside its header")
    _, version, size, schema_size, *_ = HEADER.unpack_from(start)
    check_version(path, version, VERSION)
    if not HEADER.size + schema_size <= size <= MAX_SCHEMA_BYTES:
        raise damaged(path, len(MAGIC), "its header's sizes do not fit")
    return int(size)


class Process:
    """What the records of one process refer to."""

    def __init__(self, path: str, header: bytes, keeps_spans: bool = True) -> None:
        self.path = path
        fields = HEADER.unpack_from(header)
        self.pid: int = fields[4]
        self.clock_offset: int = fields[5]
        self.stopped_early = bool(fields[6])
        self.least_size: int = fields[7] * _BLOCK_BYTES
        self.run, self.host, self.program = map(_text, fields[8:])
        try:
            inflater = zlib.decompressobj()
            text = inflater.decompress(header[HEADER.size :][: fields[3]], MAX_SCHEMA_BYTES)
            self.schema = parse_schema(text if inflater.eof else b"")
        except (zlib.error, *SCHEMA_FAULTS):
            raise damaged(path, HEADER.size, "its table of functions cannot be read") from None
        self.functions = dict(self.schema.functions)
        self.is_profile: bool = fields[1] >= PROFILE_VERSION
        self._keeps_spans = keeps_spans
        self.kernels: dict[int, str] = {}
        self.profile = ProfileData(self.clock_offset, self.kernels)
        self.totals: list[tuple[int, ...]] = []
        """Each has a function, a kernel, whether they failed, calls and nanoseconds."""

    def chunk_header(self, data: bytes, offset: int) -> tuple[int, int]:
        """The thread, and the size of the content."""
        mark, thread, size = CHUNK.unpack_from(data)
        if mark != CHUNK_MARK or not CHUNK.size <= size <= MAX_CHUNK_BYTES:
            raise damaged(self.path, offset, "no chunk starts there")
        return thread, size - CHUNK.size

    def add_names(self, content: bytes, offset: int, is_cut: bool = False) -> None:
        """An entry of any other kind is a later release's, and is skipped."""
        end = 0
        while place := next(self.split(content, offset, _NAME.size, is_cut, end), None):
            try:
                end = self._add_entries(content, *place)
            except (ValueError, struct.error):
                raise damaged(self.path, offset + place[0], "an entry is impossible") from None

    def _add_entries(self, content: bytes, start: int, end: int) -> int:
        """Takes this one, and perhaps some that follow. Returns where they end."""
        _, kind, number = _NAME.unpack_from(content, start)
        body = content[start + _NAME.size : end]
        if kind == _NAME_OF_KERNEL:
            self.kernels[number] = _text(body)
        elif kind == _NAME_OF_FUNCTION:
            name = _text(body)
            self.functions[number] = FunctionInfo(name, name, "unknown")
        elif kind == _NAME_OF_TOTAL and end - start >= _TOTAL.size:
            self.totals.append(_TOTAL.unpack_from(content, start))
        elif self.is_profile and (run := spans.RUN.match(content, start)):
            if self._keeps_spans:
                self.profile.spans_by_thread[number].add_run(run[0])
            return run.end()
        elif self.is_profile:
            self.profile.add_entry(kind, number, body)
        return end

    def split(
        self, content: bytes, offset: int, smallest: int, is_cut: bool = False, start: int = 0
    ) -> Iterator[tuple[int, int]]:
        """Where each record of a chunk starts and ends."""
        while size := int.from_bytes(content[start : start + 2], "little") * WORD_BYTES:
            if is_cut and start + max(size, smallest) > len(content):
                return
            if size < smallest or start + size > len(content):
                raise damaged(self.path, offset + start, "a record has an impossible size")
            yield start, start + size
            start += size
        self.check_end(content, start, offset)

    def check_end(self, content: bytes, start: int, offset: int) -> None:
        """A record's size is written last, so a process that was killed may leave one without. But
        that call has no end."""
        if any(content[start + RECORD.size - WORD_BYTES : start + RECORD.size]):
            raise damaged(self.path, offset + start, "a record has no size")

    def function(self, number: int, offset: int) -> FunctionInfo:
        number &= ~HAS_CONTEXT if self.is_profile else -1
        if number not in self.functions:
            raise damaged(self.path, offset, "a record names no function")
        return self.functions[number]
