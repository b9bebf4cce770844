"""What only a remote client does: tables, variables, NVML, and what it refuses."""

import re
import sys
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.cases import cuda_flags
from tests.support.server import Server

PRELUDE = """
import os, sys, time
from ctypes import *
cuda = CDLL("libcuda.so.1")
def open_context():
    context, module = c_void_p(), c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == cuda.cuModuleLoadData(byref(module), b"add") == 0
    return module
def table(id):
    words = POINTER(c_void_p)()
    return cuda.cuGetExportTable(byref(words), bytes.fromhex(id)) or words
"""


def script(text):
    return [sys.executable, "-c", PRELUDE + text]


def test_unsupported_call_names_itself_once(server):
    done = server.run(script("print([cuda.cuGraphicsMapResources(0, 0, 0) for _ in range(3)])"))
    assert done.stdout == "[801, 801, 801]\n"
    assert done.stderr.count("\n") == 1
    assert "cuGraphicsMapResources cannot be forwarded: graphics interop" in done.stderr


def test_call_that_the_servers_driver_lacks_names_itself(server):
    done = server.run(script("print(cuda.cuCtxSetFlags(0), cuda.cuCtxSetFlags(0))"))
    assert done.stdout == "801 801\n"
    assert done.stderr.count("cuCtxSetFlags") == 1


def test_call_over_the_size_limit_names_itself(server):
    text = """
import mmap
source = c_char.from_buffer(mmap.mmap(-1, 1 << 31, mmap.MAP_PRIVATE))
print(cuda.cuMemcpyHtoA_v2(0, 0, byref(source), c_size_t(1 << 31)))
"""
    done = server.run(script(text))
    assert done.stdout == "801\n"
    assert "cuMemcpyHtoA_v2 cannot be forwarded: its data is over the limit" in done.stderr


def test_queued_failure_comes_with_the_next_awaited_call(server):
    text = """
kernel = c_void_p()
cuda.cuModuleGetFunction(byref(kernel), open_context(), b"fails_later")
for fails in (0, 1):
    argument = c_int(fails)
    print(cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, byref(pointer(argument)), None))
print(cuda.cuCtxSynchronize(), cuda.cuCtxSynchronize())
"""
    done = server.run(script(text))
    assert done.stdout == "0\n0\n701 0\n"
    assert "an earlier cuLaunchKernel failed with error 701" in done.stderr


def test_runtime_check_is_answered_for_the_clients_thread_and_addresses(server):
    text = """
import threading
def check():
    words, answer = table("d4082055bde6704b8d34ba123c66e1f2"), (c_uint64 * 2)()
    assert CFUNCTYPE(c_int)(words[1])(13000, c_uint64(77), answer) == 0
    print(answer[0] == os.getpid() + threading.get_ident() + 13077)
    print(answer[1] == addressof(words.contents) + words[1])
check()
threading.Thread(target=check).start()
"""
    assert server.run(script(text)).stdout == "True\n" * 4


def test_reset_runs_the_stores_destructor_on_the_calling_thread(server):
    text = """
import threading
open_context()
words, value = table("c693336e1121df11a8c368f355d89593"), c_void_p()
put, get = CFUNCTYPE(c_int)(words[0]), CFUNCTYPE(c_int)(words[2])
@CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)
def destroy(context, key, value):
    print(key, value, threading.current_thread().name, cuda.cuCtxSynchronize())
print(get(byref(value), None, 5), put(None, 5, 6, destroy), get(byref(value), None, 5), value.value)
cuda.cuDevicePrimaryCtxReset_v2(0)
print(get(byref(value), None, 5))
"""
    assert server.run(script(text)).stdout == "400 0 0 6\n5 6 MainThread 0\n400\n"


def test_unknown_tables_and_entries_are_named(server):
    text = """
unknown_entry = CFUNCTYPE(c_int)(table("d4082055bde6704b8d34ba123c66e1f2")[2])
print(table("00" * 16), table("11" * 16), unknown_entry())
"""
    done = server.run(script(text))
    assert done.stdout == "1 801 801\n"
    assert "cuGetExportTable cannot be forwarded" in done.stderr
    assert "entry 2 of the driver's private table d4082055" in done.stderr


LIST_GPUS = """
nvml, name, count, device = CDLL("libnvidia-ml.so.1"), create_string_buffer(32), c_int(), c_void_p()
cuda.cuInit(0) or cuda.cuDeviceGetCount(byref(count))
print(*(cuda.cuDeviceGetName(name, 32, i) or name.value.decode()[-1] for i in range(count.value)))
nvml.nvmlInit_v2()
nvml.nvmlDeviceGetCount_v2(byref(count))
for i in range(count.value):
    nvml.nvmlDeviceGetHandleByIndex_v2(i, byref(device))
    print(nvml.nvmlDeviceGetName(device, name, 32) or name.value.decode()[-1], end=" ")
nvml.nvmlErrorString.restype = c_char_p
print(nvml.nvmlErrorString(nvml.nvmlDeviceGetHandleByIndex_v2(count, byref(device))).decode())
"""


@pytest.mark.parametrize(
    ("offered", "seen_by_wish"),
    [
        (None, {None: "0 1 2", "2,0": "2 0", "": ""}),
        (
            "2,1",
            {
                None: "2 1",
                "1": "1",
                "1,0": "1 2",
                "0,2,1": "2",
                "GPU-a1": "1",
                "GPU-a0": "",
                "-1": "",
            },
        ),
    ],
)
def test_visible_devices_choose_among_those_on_offer(
    offered, seen_by_wish, fake_driver, monkeypatch
):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def visible(value):
        return {} if value is None else {"CUDA_VISIBLE_DEVICES": value}

    with Server("unix", fake_driver, env=visible(offered)) as server:
        for wish, seen in seen_by_wish.items():
            output = server.run(script(LIST_GPUS), visible(wish)).stdout
            assert output == f"{seen}\n{seen_by_wish[None]} Invalid Argument\n"


def test_run_supplies_both_libraries_and_the_device_file(server):
    text = """
print(os.path.exists("/dev/nvidiactl"), CDLL("libnvidia-ml.so.1").nvmlInit_v2(), cuda.cuInit(0))
"""
    done = tools.cupatch("run", "--remote", server.url, "--", *script(text), env=server.credentials)
    assert done.stdout == "True 0 0\n"


def test_env_never_prints_the_token(server):
    done = tools.cupatch("env", "--remote", server.url, env={"CUPATCH_TOKEN": "secret-value"})
    assert f"CUPATCH_REMOTE={server.url}" in done.stdout
    assert "secret-value" not in done.stdout


def stats_of(server, text):
    variables = server.credentials | {"CUPATCH_SHORTCUTS": "none"}
    done = tools.cupatch(
        "run", "--remote", server.url, "--stats", "--", *script(text), env=variables
    )
    numbers = re.search(
        r"(\d+) local, (\d+) queued and (\d+) awaited.* (\d+) bytes.* (\d+)\.", done.stderr
    )
    names = ("local", "queued", "awaited", "sent", "received")
    trips = {name: int(count) for count, name in re.findall(r"(\d+) +[\d.]+  (\w+)", done.stderr)}
    return dict(zip(names, map(int, numbers.groups()), strict=True)), trips


LAUNCHES = """
kernel, memory, device = c_void_p(), c_void_p(), c_int()
cuda.cuModuleGetFunction(byref(kernel), open_context(), b"scale")
assert cuda.cuMemHostAlloc(byref(memory), c_size_t({size}), 0) == 0
for step in range({steps}):
    memset(memory.value + (step + 1) * 8192, 1, 4096)
    for _ in range(100):
        cuda.cuCtxGetDevice(byref(device))
        cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, byref(pointer(memory)), None)
    assert cuda.cuCtxSynchronize() == 0
"""


def test_a_steady_step_makes_one_round_trip_for_its_one_wait(server):
    short, _ = stats_of(server, LAUNCHES.format(size=1 << 20, steps=2))
    long, trips = stats_of(server, LAUNCHES.format(size=1 << 20, steps=12))
    assert long["awaited"] - short["awaited"] == 10
    assert long["queued"] - short["queued"] == 1000
    assert long["local"] - short["local"] == 1000
    assert (trips["cuCtxSynchronize"], trips["cuLaunchKernel"]) == (12, 1)


def test_a_client_that_never_waits_is_made_to_after_4096_calls(server):
    text = """
kernel = c_void_p()
cuda.cuModuleGetFunction(byref(kernel), open_context(), b"nothing")
for _ in range({}):
    assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None) == 0
"""
    # The first launch of a kernel is awaited in any case.
    for launches, awaited in ((4097, 1), (4098, 2), (3 * 4097 + 1, 4)):
        assert stats_of(server, text.format(launches))[1]["cuLaunchKernel"] == awaited


def test_a_small_change_in_a_gibibyte_of_pinned_memory_moves_kilobytes(server):
    totals, _ = stats_of(server, LAUNCHES.format(size=1 << 30, steps=1))
    assert totals["sent"] + totals["received"] < 40_000


def test_attributes_that_go_back_and_forth_cost_no_round_trip(server):
    text = """
kernel = c_void_p()
cuda.cuModuleGetFunction(byref(kernel), open_context(), b"nothing")
for step in range(20):
    for shared in (50000, 50000, 90000):
        assert cuda.cuFuncSetAttribute(kernel, 8, shared) == 0
        grid = 17 + step // 10 * 2
        assert cuda.cuLaunchKernel(kernel, grid, 1, 1, 1, 1, 1, shared, None, None, None) == 0
"""
    _, trips = stats_of(server, text)
    assert (trips["cuFuncSetAttribute"], trips["cuLaunchKernel"]) == (2, 2)


def test_graph_launches_are_queued(server):
    text = """
kernel, stream, graph, executable = (c_void_p() for _ in range(4))
cuda.cuModuleGetFunction(byref(kernel), open_context(), b"nothing")
cuda.cuStreamCreate(byref(stream), 0)
cuda.cuStreamBeginCapture_v2(stream, 0)
cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, None, None)
cuda.cuStreamEndCapture(stream, byref(graph))
cuda.cuGraphInstantiateWithFlags(byref(executable), graph, c_uint64(0))
for step in range(20):
    assert cuda.cuGraphLaunch(executable, stream) == 0
"""
    assert stats_of(server, text)[1]["cuGraphLaunch"] == 1


def test_memory_stays_flat_over_ten_million_calls(fake_driver, program):
    def private_kibibytes(pids):
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
        return sum(int(re.search(r"RssAnon:\s+(\d+)", status)[1]) for status in statuses)

    with Server("unix", fake_driver) as server:
        client = server.start([program("flood.c", *cuda_flags()), 10])
        sizes = []
        for _ in range(2):
            assert client.stdout.readline() == "0\n"
            sizes.append(private_kibibytes([client.pid, server.only_worker()]))
            print(file=client.stdin, flush=True)
        client.communicate()
    assert sizes[1] - sizes[0] < 2048
