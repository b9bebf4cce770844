"""--stats says why each call was awaited."""

import re

import pytest

from tests.remote.test_client import script

pytestmark = pytest.mark.parametrize("server", ["unix"], indirect=True)

START = """
kernel, stream, event, other = (c_void_p() for _ in range(4))
device = c_uint64()
assert cuda.cuModuleGetFunction(byref(kernel), open_context(), b"nothing") == 0
assert cuda.cuStreamCreate(byref(stream), 0) == 0
assert cuda.cuMemAlloc_v2(byref(device), c_size_t(9 << 20)) == 0
def launch(times, grid=1):
    for _ in range(times):
        assert cuda.cuLaunchKernel(kernel, grid, 1, 1, 1, 1, 1, 0, stream, None, None) == 0
def fetch(size):
    room = create_string_buffer(size)
    assert cuda.cuMemcpyDtoHAsync_v2(room, device, c_size_t(size), stream) == 0
"""
CASES = {
    "always": ("cuda.cuCtxSynchronize(); cuda.cuCtxSynchronize()", "cuCtxSynchronize", "2 always"),
    "new": ("launch(3)", "cuLaunchKernel", "1 new"),
    "invalidated": (
        "launch(3); cuda.cuStreamCreate(byref(other), 0)\n"
        "cuda.cuStreamDestroy_v2(other); launch(3)",
        "cuLaunchKernel",
        "1 new, 1 invalidated",
    ),
    "capture": (
        "cuda.cuStreamBeginCapture_v2(stream, 0); launch(3)",
        "cuLaunchKernel",
        "3 capture",
    ),
    "queue full": ("launch(4098)", "cuLaunchKernel", "1 new, 1 queue full"),
    "pageable": (
        "fetch(8); fetch(8); fetch(5 << 20)",
        "cuMemcpyDtoHAsync_v2",
        "2 host result, 4 large copy",
    ),
    "IPC event": (
        "cuda.cuEventCreate(byref(event), 6)\n"
        "assert cuda.cuIpcGetEventHandle(create_string_buffer(64), event) == 0\n"
        "cuda.cuEventRecord(event, stream); cuda.cuEventRecord(event, stream)",
        "cuEventRecord",
        "2 IPC event",
    ),
}


def reasons_in(stats):
    return dict(re.findall(r"\d+ +[\d.]+  (\w+) +(\d.*)", stats))


@pytest.mark.parametrize("name", CASES)
def test_reasons(name, server):
    text, function, expected = CASES[name]
    done = server.run(script(START + text), {"CUPATCH_STATS": 1, "CUPATCH_SHORTCUTS": "none"})
    assert reasons_in(done.stderr)[function] == expected


def test_launch_blocking(server):
    variables = {"CUPATCH_STATS": 1, "CUDA_LAUNCH_BLOCKING": 1}
    done = server.run(script(START + "launch(3)"), variables)
    assert reasons_in(done.stderr)["cuLaunchKernel"] == "3 launch blocking"
