"""The hooks in examples/, on the test driver. tests/gpu has them on PyTorch."""

import re

from tests.remote.test_client import script
from tests.support import tools
from tests.support.hooks import EXAMPLES

ALLOCATE = """
open_context()
def allocate(size):
    address = c_uint64()
    print(cuda.cuMemAlloc_v2(byref(address), c_size_t(size)), end=" ")
    return address
"""


def run(hook, text, env):
    return tools.cupatch("run", "--hook", hook, "--", *script(text), env=env)


def test_launch_profiler(hook_library, on_fake_driver):
    text = f"""
open_context()
module, kernel = c_void_p(), c_void_p()
cuda.cuModuleLoad(byref(module), b"{tools.PROGRAMS}/cases/kernels.h")
for name in b"nothing", b"_Z4tidyIiEvv", b"_Z4tidyIiEvv":
    launch = cuda.cuLaunchKernel if name == b"nothing" else cuda.cuLaunchKernel_ptsz
    cuda.cuModuleGetFunction(byref(kernel), module, name)
    launch(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
"""
    done = run(hook_library(EXAMPLES / "launch_profiler.cpp"), text, on_fake_driver)
    assert re.findall(r"^ +(\d+) +[\d.]+ +(\S+) +(.*)", done.stderr, re.MULTILINE) == [
        ("2", "kernels.h", "void tidy<int>()"),
        ("1", "kernels.h", "nothing"),
    ]


def test_memory_cap(hook_library, on_fake_driver):
    text = """
first = allocate(3 << 20)
allocate(2 << 20)
free, total = c_size_t(), c_size_t()
cuda.cuMemGetInfo_v2(byref(free), byref(total))
cuda.cuMemFree_v2(first)
allocate(4 << 20)
print(free.value >> 20, total.value >> 20)
"""
    variables = on_fake_driver | {"GPU_MEMORY_CAP_MIB": 4}
    done = run(hook_library(EXAMPLES / "memory_cap.c"), ALLOCATE + text, variables)
    assert done.stdout == "0 2 0 1 4\n"


def test_leak_report(on_fake_driver):
    text = "allocate(100), allocate(20), cuda.cuMemFree_v2(allocate(3))"
    done = run(EXAMPLES / "leak_report.py", ALLOCATE + text, on_fake_driver)
    assert re.fullmatch(r"leak: 120 bytes in 2 allocations from <string>:\d+\n", done.stderr)


def test_injected_out_of_memory(on_fake_driver):
    variables = on_fake_driver | {"OOM_AFTER": 1, "OOM_COUNT": 2}
    done = run(EXAMPLES / "inject_oom.py", ALLOCATE + "for _ in range(4): allocate(8)", variables)
    assert done.stdout == "0 2 2 0 "
