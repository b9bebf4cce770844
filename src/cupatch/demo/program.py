"""Calls the driver as the CUDA runtime does, and prints its own count of those calls.

It only uses functions that answer without a GPU.
"""

from __future__ import annotations

import ctypes
import json
from collections import Counter
from typing import Any

_ROUNDS = 100
_CUDA_11_3 = 11030
_CUDA_ERROR_INVALID_VALUE = 1


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    calls: Counter[str] = Counter()

    def call(name: str, function: Any, *arguments: object) -> None:
        calls[name] += 1
        function(*arguments)

    def fetch(name: str) -> Any:
        if not hasattr(driver, "cuGetProcAddress"):
            return driver[name]
        address = ctypes.c_void_p()
        request = (name.encode(), ctypes.byref(address), _CUDA_11_3, ctypes.c_uint64(0))
        call("cuGetProcAddress", driver.cuGetProcAddress, *request)
        return ctypes.CFUNCTYPE(ctypes.c_int)(address.value) if address.value else driver[name]

    number, text = ctypes.byref(ctypes.c_int()), ctypes.byref(ctypes.c_char_p())
    call("cuDriverGetVersion", driver.cuDriverGetVersion, number)
    call("cuInit", fetch("cuInit"), 0)
    for name, arguments in (
        ("cuDeviceGetCount", (number,)),
        ("cuGetErrorName", (_CUDA_ERROR_INVALID_VALUE, text)),
    ):
        function = fetch(name)
        for _ in range(_ROUNDS):
            call(name, function, *arguments)
    print(json.dumps(calls))


if __name__ == "__main__":
    main()
