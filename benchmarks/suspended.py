"""What a suspended program's next call costs, beside the driver's own restore of a native one."""

from __future__ import annotations

import sys
import time

from cuda.bindings import driver as cuda

from benchmarks.measure import Resident, Setup, ask_all, interleave, report
from benchmarks.ways import Ways
from tests.support.server import Server

# For each line, prints the milliseconds of a call that needs its 4 GiB.
_HOLDER = """
import sys, time
from ctypes import *
cuda, context, device = CDLL("libcuda.so.1"), c_void_p(), c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == cuda.cuMemAlloc_v2(byref(device), c_size_t(4 << 30)) == 0
for line in sys.stdin:
    start = time.perf_counter()
    assert cuda.cuMemsetD8_v2(device, 1, c_size_t(4 << 30)) == cuda.cuCtxSynchronize() == 0
    print((time.perf_counter() - start) * 1e3, flush=True)
"""


def measure_resuming(ways: Ways) -> None:
    command = sys.executable, "-c", _HOLDER
    with (
        Server("unix", ways.driver, "--suspend-idle", "1") as server,
        Resident(Setup(), *command) as native,
        Resident(ways.builds[0].through(server, server.url), *command) as client,
    ):
        ask_all([native, client], "turn")
        worker = server.only_worker()
        cuda.cuInit(0)

        def succeed(*results: tuple[cuda.CUresult]) -> None:
            assert set(results) == {(cuda.CUresult.CUDA_SUCCESS,)}, results

        def restore() -> float:
            succeed(cuda.cuCheckpointProcessLock(native.pid, cuda.CUcheckpointLockArgs()))
            succeed(cuda.cuCheckpointProcessCheckpoint(native.pid, None))
            # The worker must not be on its way out while this is timed.
            server.await_gpu_state(worker, "suspended")
            start = time.perf_counter()
            succeed(cuda.cuCheckpointProcessRestore(native.pid, None))
            succeed(cuda.cuCheckpointProcessUnlock(native.pid, None))
            return (time.perf_counter() - start) * 1e3 + native.ask("turn")

        def resume() -> float:
            server.await_gpu_state(worker, "suspended")
            return client.ask("turn")

        trials = {"the driver's restore": restore, "a suspended client": resume}
        report("A call that needs 4 GiB back, ms", interleave(trials, 3))
