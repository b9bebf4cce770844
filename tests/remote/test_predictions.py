"""With its model of the device, the client makes no round trip for a call that is merely new."""

import re

import pytest

from tests.remote.test_client import script
from tests.support import contract

ON = {"CUPATCH_SHORTCUTS": "calls,handles"}
CASES = [
    name
    for path in contract.SOURCES
    if path.match("predicted_*.c")
    for name in re.findall(r"^CASE\((\w+)\)", path.read_text(), re.M)
]
NEIGHBOURS = [
    n for n in contract.CARRIED if re.search("attribute_|capture|context|launch_e|grids", n)
]

START = """
def must(name, *arguments):
    assert getattr(cuda, name)(*arguments) == 0, name
def made(name, *arguments):
    handle = c_void_p()
    must(name, byref(handle), *arguments)
    return handle
module = open_context()
context = made("cuCtxGetCurrent")
stream = made("cuStreamCreate", 1)
device = made("cuMemAlloc_v2", c_size_t(1 << 20))
pinned = made("cuMemAllocHost_v2", c_size_t(1 << 20))
kernel = made("cuModuleGetFunction", module, b"put")
value = c_int(7)
arguments = (c_void_p * 2)(addressof(device), addressof(value))
def launch(kernel=kernel, grid=1, block=1, shared=0):
    must("cuLaunchKernel", kernel, grid, 1, 1, block, 1, 1, shared, stream, arguments, None)
def at(base, offset):
    return c_void_p(base.value + offset)
def wait():
    must("cuStreamSynchronize", stream)
"""
GRAPH = """
from struct import pack
graph = made("cuGraphCreate", 0)
settings = pack("P7IP3P", kernel.value, 1, 1, 1, 1, 1, 1, 0, addressof(arguments), 0, 0, 0)
node = made("cuGraphAddKernelNode_v2", graph, None, c_size_t(0), settings)
executable = made("cuGraphInstantiateWithFlags", graph, c_uint64(0))
"""
# A step for each i, and the round trips that 50 more of them make.
STEPS = {
    "new shapes": ("launch(grid=i + 1, block=i + 1, shared=8 * i)", 0),
    "new sizes": (
        "size = c_size_t(i + 1)\n"
        "must('cuMemcpyHtoDAsync_v2', at(device, i), at(pinned, i), size, stream)\n"
        "must('cuMemcpyHtoDAsync_v2', at(device, i), bytes(i + 1), size, stream)\n"
        "must('cuMemcpyDtoDAsync_v2', at(device, i), at(device, 4096), size, stream)\n"
        "must('cuMemcpyAsync', at(pinned, 4096 + i), at(device, i), size, stream)\n"
        "must('cuMemsetD32Async', at(device, 4 * i), 1, size, stream)",
        0,
    ),
    "new attributes": (
        "must('cuFuncSetAttribute', kernel, 8, 50000 + i)\n"
        "must('cuFuncGetAttribute', byref(value), 8, kernel)\n"
        "launch(shared=value.value)\n"
        "must('cuDeviceGetAttribute', byref(value), i + 1, 0)",
        0,
    ),
    "new allocations": (
        "other = made('cuMemAlloc_v2', c_size_t(64))\n"
        "must('cuMemcpyDtoDAsync_v2', other, device, c_size_t(64), stream)",
        50,
    ),
    "new modules": (
        "library = made('cuLibraryLoadData', b'.entry store(', None, None, 0, None, None, 0)\n"
        "found = made('cuLibraryGetKernel', library, b'store')\n"
        "must('cuKernelSetAttribute', 8, 60000, found, 0)\n"
        "must('cuFuncGetAttribute', byref(value), 0, made('cuKernelGetFunction', found))\n"
        "launch(found, shared=60000)",
        50,
    ),
    "new kernels of a large module": (
        "launch(made('cuModuleGetFunction', made('cuModuleLoadData', b'add'), b'put'))",
        100,
    ),
    # The batches of 2, 4 and 8 end at the 18th, and those of 16, 32 and 64 begin before the 60th.
    "new events": (
        "event = made('cuEventCreate', 2)\n"
        "launch(); must('cuEventRecord', event, stream)\n"
        "must('cuStreamWaitEvent', None, event, 0); must('cuEventDestroy_v2', event)",
        2,
    ),
    "new streams": ("stream = made('cuStreamCreateWithPriority', 1, -1); launch()", 2),
    "events behind a wait": (
        "event = globals().get('event') or made('cuEventCreate', 2)\n"
        "launch(); must('cuEventRecord', event, stream); wait()\n"
        "must('cuEventQuery', event); must('cuEventSynchronize', event)",
        50,
    ),
    "waits behind pageable results": (
        "launch(); must('cuMemcpyDtoHAsync_v2', byref(c_int()), device, c_size_t(4), stream)\n"
        "wait()",
        50,
    ),
    "new widths of a cluster": (
        "cluster = create_string_buffer(pack('IxxxxIII', 4, i % 30 + 1, 1, 1), 72)\n"
        "config = pack('7IPPI0P', i % 30 + 1, 1, 1, 32, 1, 1, 0, 0, addressof(cluster), 1)\n"
        "must('cuOccupancyMaxActiveClusters', byref(value), kernel, config)\n"
        "assert value.value == 132 // (i % 30 + 1)",
        0,
    ),
    "contexts and limits": (
        "must('cuCtxPushCurrent_v2', context); launch(); must('cuCtxGetDevice', byref(value))\n"
        "made('cuCtxGetLimit', 0); assert made('cuCtxPopCurrent_v2').value == context.value\n"
        "mode = c_int(2)\n"
        "for _ in range(2): must('cuThreadExchangeStreamCaptureMode', byref(mode))\n"
        "assert mode.value == 2",
        0,
    ),
    "a capture": (
        "i or must('cuStreamBeginCapture_v2', stream, 0)\n"
        "launch(grid=i + 1); must('cuMemsetD8Async', device, 0, c_size_t(i + 1), stream)\n"
        "must('cuCtxGetDevice', byref(value)); must('cuStreamIsCapturing', stream, byref(value))",
        0,
    ),
    "graph updates": (
        "value.value = i\n"
        "must('cuGraphExecKernelNodeSetParams_v2', executable, node, settings)\n"
        "must('cuGraphLaunch', executable, stream)",
        0,
    ),
    "new addresses": (
        "kind, found = c_int(), c_void_p()\n"
        "outputs = (c_void_p * 2)(addressof(kind), addressof(found))\n"
        "for base in device, pinned, c_void_p(id(None)):\n"
        "    must('cuPointerGetAttributes', 2, (c_int * 2)(2, 4), outputs, at(base, i))\n"
        "must('cuPointerGetAttribute', byref(found), 3, at(device, i))\n"
        "assert found.value == device.value + i",
        0,
    ),
    "the start of another runtime": (
        "must('cuInit', 0); answer = (c_uint64 * 2)()\n"
        "check = CFUNCTYPE(c_int)(table('d4082055bde6704b8d34ba123c66e1f2')[1])\n"
        "for version in 13000, 13001, 13002:\n"
        "    assert check(version, c_uint64(i), answer) == 0\n"
        "    assert answer[0] == os.getpid() + __import__('threading').get_ident() + version + i\n"
        "made('cuDevicePrimaryCtxRetain', 0)\n"
        "CFUNCTYPE(c_int)(table('c693336e1121df11a8c368f355d89593')[0])(None, i + 1, 6, None)\n"
        "made('cuCtxGetCurrent'); must('cuCtxGetDevice', byref(value))",
        150,
    ),
    "host functions": ("must('cuLaunchHostFunc', stream, CDLL(None).getpid, c_void_p(i))", 0),
}


def round_trips(server, text, variables=ON):
    variables = variables | {"CUPATCH_STATS": 1, "CUPATCH_BANDWIDTH": 10000}
    done = server.run(script(START + GRAPH + text), variables)
    return int(re.search(r"(\d+) awaited", done.stderr)[1])


@pytest.mark.parametrize("server", ["tcp"], indirect=True)
@pytest.mark.parametrize("shortcuts", ["calls,handles", "all"])
@pytest.mark.parametrize("name", STEPS)
def test_round_trips(name, shortcuts, server):
    step, expected = STEPS[name]
    variables = {"CUPATCH_SHORTCUTS": shortcuts}
    few, many = (
        round_trips(server, f"for i in range({n}): exec({step!r})", variables) for n in (10, 60)
    )
    assert many - few == expected


@pytest.mark.parametrize("server", ["tcp"], indirect=True)
def test_only_a_launch_shows_which_of_several_contexts_a_function_is_of(server):
    text = """
made("cuCtxCreate_v4", None, 0, 0)
stream = None
found = made("cuModuleGetFunction", made("cuModuleLoadData", b"add"), b"put")
for i in range({}): launch(found, grid=i + 1)
"""
    none, one, many = (round_trips(server, text.format(count)) for count in (0, 1, 20))
    assert (one - none, many - none) == (1, 1)


@pytest.mark.parametrize("server", ["tcp"], indirect=True)
def test_worker_reports_an_event_without_being_asked(server):
    text = """
event = made("cuEventCreate", 2)
must("cuEventQuery", event)
for i in range({}):
    value.value = i + 1
    arguments[0] = addressof(pinned)
    launch(); must("cuEventRecord", event, stream)
    time.sleep(0.1)
    must("cuEventSynchronize", event)
    assert c_int.from_address(pinned.value).value == i + 1
"""
    # How many reports come in time depends on the machine's load. With none, each wait would ask.
    assert round_trips(server, text.format(8)) - round_trips(server, text.format(0)) < 8


@pytest.mark.parametrize("server", ["tcp"], indirect=True)
def test_a_poll_behind_a_copy_is_answered_only_while_that_is_new(server):
    text = """
event = made("cuEventCreate", 2)
for i in range(20):
    must("cuMemcpyHtoDAsync_v2", device, pinned, c_size_t(64), stream)
    must("cuEventRecord", event, stream)
    {}
    wait()
"""
    # On a busy machine, some polls come late.
    never, at_once = (
        round_trips(server, text.format(poll)) for poll in ("", "cuda.cuEventQuery(event)")
    )
    assert at_once - never < 20
    late = "time.sleep(0.05); print(cuda.cuEventQuery(event))"
    assert "0" in server.run(script(START + text.format(late)), ON).stdout.split()


@pytest.mark.parametrize("server", ["unix"], indirect=True)
def test_a_launch_that_fails_all_the_same_ends_the_judging(server):
    text = """
failing = made("cuModuleGetFunction", module, b"fails_later")
launch(); arguments[0] = addressof(value); launch(failing)
print(cuda.cuCtxSynchronize())
print(cuda.cuLaunchKernel(failing, 1, 1, 1, 2, 1, 1, 0, stream, arguments, None))
"""
    done = server.run(script(START + text), ON)
    assert done.stdout == "701\n701\n"
    assert "an earlier cuLaunchKernel failed with error 701" in done.stderr


@pytest.mark.parametrize("server", ["unix"], indirect=True)
@pytest.mark.parametrize(
    ("value", "is_on"),
    [("all", True), ("", True), (' "Calls, handles"\r\n', True), ("none", False), ("call", False)],
)
def test_the_variable_as_people_type_it(value, is_on, server):
    done = server.run(script(START + "launch()"), {"CUPATCH_SHORTCUTS": value, "CUPATCH_STATS": 1})
    assert ("cuLaunchKernel" not in done.stderr) == is_on
    assert ('"call" in CUPATCH_SHORTCUTS is ignored' in done.stderr) == (value == "call")


@pytest.mark.parametrize("server", ["tcp"], indirect=True)
@pytest.mark.parametrize("name", sorted({*CASES, *NEIGHBOURS}))
def test_same_output_as_natively(name, server, contract_case, contract_output, tmp_path):
    done = server.run(contract_case(name), ON, cwd=tmp_path)
    assert (done.stdout, done.stderr) == (contract_output(name), "")
