"""Lists the device memory that is still allocated at exit, and the lines that allocated it.

    cupatch run --hook leak_report.py -- python train.py

Frameworks keep freed memory in a cache, which counts here; PYTORCH_NO_CUDA_MEMORY_CACHING=1 turns
PyTorch's off.
"""

import atexit
import sys
import sysconfig
import traceback
from collections import defaultdict

import cupatch

NOT_THE_PROGRAM = (*sysconfig.get_paths().values(), *cupatch.__path__, __file__, "<frozen")
live: dict[int, tuple[int, str]] = {}


def caller() -> str:
    for frame, line in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if not file.startswith(NOT_THE_PROGRAM) and "-packages/" not in file:
            return f"{file}:{line}"
    return "(no Python line)"


@cupatch.hook("cuMemAlloc", "cuMemAllocManaged", "cuMemAllocAsync", "cuMemAllocFromPoolAsync")
def allocate(call, dptr, bytesize):
    if call.next() == cupatch.cuda.CUDA_SUCCESS:
        live[dptr[0]] = bytesize, caller()


@cupatch.hook("cuMemFree", "cuMemFreeAsync")
def free(call, dptr):
    # Before the call: after it, another thread may have the same address.
    allocation = live.pop(dptr, None)
    if call.next() != cupatch.cuda.CUDA_SUCCESS and allocation:
        live[dptr] = allocation


@atexit.register
def report():
    sizes_by_place = defaultdict(list)
    for size, place in list(live.values()):
        sizes_by_place[place].append(size)
    for place, sizes in sorted(sizes_by_place.items(), key=lambda item: -sum(item[1])):
        print(f"leak: {sum(sizes)} bytes in {len(sizes)} allocations from {place}", file=sys.stderr)
