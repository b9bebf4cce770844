"""Writes a recording, with each piece of data stored once."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import zstandard

from cupatch.forwarder.recordings import framing
from cupatch.forwarder.recordings.framing import Kind, frame

# The checksum, and the frame if it may be needed.
Prepared = tuple[bytes, bytes | None]

# A compressor serves one thread at a time.
_local = threading.local()


def pieces_of(content: memoryview) -> Iterator[memoryview]:
    step = framing.PIECE_BYTES
    return (content[start : start + step] for start in range(0, len(content), step))


def checksum(piece: bytes | memoryview) -> bytes:
    return hashlib.sha256(piece).digest()


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = 0
        self._offsets: dict[bytes, int] = {}
        self.add_frames(framing.START.pack(framing.MAGIC, framing.VERSION))

    def add_frames(self, frames: bytes) -> None:
        self._file.write(frames)
        self._size += len(frames)

    def prepare(self, role: int, piece: memoryview) -> Prepared:
        """The slow part of `add_data`, which any thread may do."""
        digest = checksum(piece)
        if role not in framing.STORED_ROLES or digest in self._offsets:
            return digest, None
        if not hasattr(_local, "compressor"):
            _local.compressor = zstandard.ZstdCompressor(level=1)
        return digest, frame(Kind.PIECE, _local.compressor.compress(piece))

    def add_data(self, role: int, place: int, size: int, pieces: Iterable[Prepared]) -> None:
        body = framing.DATA.pack(role, place, size)
        for digest, piece in pieces:
            if piece and digest not in self._offsets:
                self._offsets[digest] = self._size
                self.add_frames(piece)
            offset = self._offsets[digest] if role in framing.STORED_ROLES else 0
            body += framing.REFERENCE.pack(digest, offset)
        self.add_frames(frame(Kind.DATA, body))

    def end(self) -> None:
        self.add_frames(frame(Kind.END, b""))
