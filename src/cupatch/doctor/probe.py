"""Calls the driver in a process of its own, and prints what happened as JSON. See `probes.py`."""

from __future__ import annotations

import ctypes
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

_CUDA_11_3 = 11030
_CALLS = 10
_MAX_ROUND_TRIPS = 200
_FIRST_COPY_BYTES = 256 << 10
_LAST_COPY_BYTES = 64 << 20
# A slow link gets fewer and smaller measurements, so that the probe ends soon on any.
_ENOUGH_SECONDS = 0.25

Report = dict[str, Any]


class CallFailedError(Exception):
    pass


def _call(driver: ctypes.CDLL, name: str, *arguments: object) -> None:
    if result := driver[name](*arguments):
        raise CallFailedError(name, result)


def _initialise(driver: ctypes.CDLL, report: Report) -> None:
    number = c_int()
    _call(driver, "cuDriverGetVersion", byref(number))
    report["cuda"] = f"{number.value // 1000}.{number.value % 1000 // 10}"
    _call(driver, "cuInit", 0)
    _call(driver, "cuDeviceGetCount", byref(number))
    report["gpus"] = number.value


def _make_calls(driver: ctypes.CDLL, report: Report) -> None:
    """By symbol, and as the CUDA runtime does. These need no GPU, and cause no others."""
    functions: list[Any] = [driver.cuDriverGetVersion]
    address = c_void_p()
    if hasattr(driver, "cuGetProcAddress"):
        driver.cuGetProcAddress(b"cuDriverGetVersion", byref(address), _CUDA_11_3, c_uint64(0))
    if address.value:
        functions.append(ctypes.CFUNCTYPE(c_int, c_void_p)(address.value))
    for function in functions * _CALLS:
        function(byref(c_int()))
    report["calls"] = len(functions) * _CALLS


def _measure(driver: ctypes.CDLL, report: Report) -> None:
    def seconds(name: str, *arguments: object) -> float:
        start = time.perf_counter()
        _call(driver, name, *arguments)
        return time.perf_counter() - start

    _initialise(driver, report)
    context = c_void_p()
    _call(driver, "cuDevicePrimaryCtxRetain", byref(context), 0)
    _call(driver, "cuCtxSetCurrent", context)
    trips: list[float] = []
    while len(trips) < _MAX_ROUND_TRIPS and sum(trips) < _ENOUGH_SECONDS:
        trips.append(seconds("cuCtxSynchronize"))
    report["round_trip_seconds"] = statistics.median(trips)

    size = _FIRST_COPY_BYTES
    while size <= _LAST_COPY_BYTES:
        memory, sent, back = c_uint64(), os.urandom(size), ctypes.create_string_buffer(size)
        _call(driver, "cuMemAlloc_v2", byref(memory), c_size_t(size))
        # The first time, a copy also pays for fresh pages and for further connections.
        for _ in range(2):
            up = seconds("cuMemcpyHtoD_v2", memory, sent, c_size_t(size))
            up += seconds("cuCtxSynchronize")
            down = seconds("cuMemcpyDtoH_v2", back, memory, c_size_t(size))
        _call(driver, "cuMemFree_v2", memory)
        report |= {"up": size / up, "down": size / down, "intact": back.raw == sent}
        if up + down > _ENOUGH_SECONDS or not report["intact"]:
            break
        size *= 4


_TASKS: dict[str, Callable[[ctypes.CDLL, Report], None]] = {
    "initialise": _initialise,
    "call": _make_calls,
    "measure": _measure,
}


def _main(task: str, library: str) -> None:
    report: Report = {}
    try:
        _TASKS[task](ctypes.CDLL(library), report)
    except CallFailedError as failure:
        report["failed"], report["result"] = failure.args
    # On a line of its own, whatever a driver or a preload has printed.
    print(f"\nreport={json.dumps(report)}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
