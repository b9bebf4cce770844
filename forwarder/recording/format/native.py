"""The C side of recordings: call_frames.c, scan.c and replay/invoke.c."""

from __future__ import annotations

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p

from cupatch.native_library import load_library


class FramedCalls(ctypes.Structure):
    _fields_ = (
        ("frames", c_void_p),
        ("size", c_size_t),
        ("refusal", c_char_p),
        ("function", c_uint32),
    )


class Scan(ctypes.Structure):
    _fields_ = (
        ("skips", c_char_p),
        ("until", c_uint64),
        ("calls", c_uint64),
        ("record_offset", c_uint32),
        ("thread", c_uint32),
        ("has_preamble", c_uint32),
        ("listed_count", c_uint32),
    )


_LIBRARY = "lib/libcupatch-replay.so"
_PROTOTYPES = {
    "frame_calls": (c_size_t, c_void_p, c_size_t, c_char_p, c_size_t, POINTER(FramedCalls)),
    "scan": (c_size_t, POINTER(Scan), c_char_p, c_size_t, c_void_p),
    "load": (c_uint64, c_void_p),
    "store": (None, c_void_p, c_uint64),
    "invoker": (c_void_p, c_char_p),
}


@functools.cache
def library() -> ctypes.CDLL:
    return load_library(_LIBRARY, "cupatch_", _PROTOTYPES)
