"""Makes device allocations fail, to see whether a program copes.

    OOM_AFTER=3 cupatch run --hook inject_oom.py -- python train.py

The first OOM_AFTER allocations succeed (default 0), and the next OOM_COUNT fail (default: all).
PyTorch empties its cache and tries again, so it takes two failures for it to raise an error.
"""

import itertools
import math
import os

import cupatch

FIRST = int(os.environ.get("OOM_AFTER", "0"))
END = FIRST + float(os.environ.get("OOM_COUNT", math.inf))
numbers = itertools.count()


@cupatch.hook(
    "cuMemAlloc,cuMemAllocPitch,cuMemAllocManaged,cuMemAllocAsync,cuMemAllocFromPoolAsync,cuMemCreate"
)
def fail(call):
    if FIRST <= next(numbers) < END:
        return cupatch.cuda.CUDA_ERROR_OUT_OF_MEMORY
    return None
