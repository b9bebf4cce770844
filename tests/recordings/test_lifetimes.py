"""Memory that the program has given up stays out of a recording, and out of its replay."""

import pytest

from cupatch.forwarder.recording.format.framing import Role
from cupatch.forwarder.recording.replay.player import _may_preserve_image
from tests.support import recordings, tools

GRAPHS = """
stream, device = c_void_p(), allocate(8)
cuda.cuStreamCreate(byref(stream), 1)
def graph_that_uploads(source):
    graph, executable = c_void_p(), c_void_p()
    cuda.cuStreamBeginCapture_v2(stream, 0)
    cuda.cuMemcpyHtoDAsync_v2(device, source, c_size_t(8), stream)
    cuda.cuStreamEndCapture(stream, byref(graph))
    cuda.cuGraphInstantiateWithFlags(byref(executable), graph, c_uint64(0))
    cuda.cuGraphDestroy(graph)
    return executable
def run(executable):
    cuda.cuGraphLaunch(executable, stream)
    cuda.cuStreamSynchronize(stream)
    cuda.cuMemcpyDtoH_v2(byref(c_uint64()), device, c_size_t(8))
words = (c_uint64 * 2)(1, 2)
print(addressof(words))
first, second = (graph_that_uploads(byref(words, offset)) for offset in (0, 8))
"""


@pytest.mark.parametrize("ending", ["", "cuda.cuGraphExecDestroy(first)"])
def test_launch_follows_only_its_own_graphs_pageable_memory(ending, record_script, on_fake_driver):
    steps = f"run(first)\n{ending}\nwords[:] = 3, 4\nrun(second)\nwords[:] = 5, 6\nrun(second)"
    path, done = record_script(GRAPHS + steps)
    launches = recordings.calls_of(path, "cuGraphLaunch")
    places = [[data.place for data in call.data_of(Role.HOST_WRITE)] for call in launches]
    start = int(done.stdout)
    assert places == [[start], [start + 8], [start + 8]]
    replayed = tools.cupatch("replay", path, env=on_fake_driver).stdout
    assert replayed.endswith("all 24 bytes that came back are as recorded\n")


def test_pinned_memory_ends_with_its_context(record_script):
    _, done = record_script("""
host = c_void_p()
cuda.cuMemHostAlloc(byref(host), c_size_t(4096), 0)
def is_mapped():
    return CDLL(None).msync(host, c_size_t(4096), 1) == 0
print(is_mapped(), cuda.cuDevicePrimaryCtxReset_v2(0), is_mapped())
""")
    assert done.stdout == "True 0 False\n"


def test_copy_that_ran_off_its_buffer_is_no_difference(record_script, on_fake_driver):
    path, done = record_script(
        "print(cuda.cuMemcpyDtoH_v2(create_string_buffer(16), allocate(8), c_size_t(16)))"
    )
    assert done.stdout == "1\n"
    assert tools.cupatch("replay", path, env=on_fake_driver).stdout.endswith("as recorded\n")


@pytest.mark.parametrize(
    ("options", "is_kept"),
    [
        ("None, None, 0", False),
        # The recorder drops CU_LIBRARY_BINARY_IS_PRESERVED, and passes any other option on.
        ("byref(c_int(1)), None, 1", False),
        ("byref(c_int(0)), None, 1", True),
    ],
)
def test_replay_keeps_an_image_only_for_an_option_with_no_value(options, is_kept, record_script):
    loads = f"cuda.cuLibraryLoadData(byref(c_void_p()), b'.version 7.0', None, None, 0, {options})"
    (call,) = recordings.calls_of(record_script(loads)[0], "cuLibraryLoadData")
    assert _may_preserve_image(call) is is_kept


@pytest.mark.parametrize("free", ["cuMemFreeHost(host)", "cuMemFree_v2(other)"])
def test_memory_that_is_freed_beside_a_capture(free, record_script, on_fake_driver):
    path, done = record_script(f"""
stream, host, graph, executable = c_void_p(), c_void_p(), c_void_p(), c_void_p()
device, other, result = allocate(8), allocate(8), c_uint64()
cuda.cuStreamCreate(byref(stream), 1)
cuda.cuMemHostAlloc(byref(host), c_size_t(4096), 0)
cuda.cuStreamBeginCapture_v2(stream, 2)
cuda.cuMemsetD8Async(device, 1, c_size_t(8), stream)
print(cuda.{free}, cuda.cuStreamEndCapture(stream, byref(graph)))
cuda.cuGraphInstantiateWithFlags(byref(executable), graph, c_uint64(0))
cuda.cuGraphLaunch(executable, None)
cuda.cuMemcpyDtoH_v2(byref(result), device, c_size_t(8))
""")
    assert done.stdout == "0 0\n"
    replayed = tools.cupatch("replay", path, env=on_fake_driver).stdout
    assert replayed.endswith("all 8 bytes that came back are as recorded\n")


def test_replay_seeks_the_number_that_a_texture_had(record_script, on_fake_driver):
    path, done = record_script("""
texture = c_uint64()
for first in "723":
    os.environ["TEST_FIRST_TEXTURE"] = first
    cuda.cuTexObjectCreate(byref(texture), bytes(256), bytes(256), None)
    print(texture.value)
cuda.cuTexObjectDestroy(texture)
""")
    assert done.stdout == "7\n2\n3\n"
    assert tools.cupatch("replay", path, env=on_fake_driver).stdout.endswith("as recorded\n")
    stopped = tools.cupatch(
        "replay", path, env=on_fake_driver | {"TEST_FIRST_TEXTURE": 5}, status=2
    )
    assert "(cuTexObjectCreate): the driver answers with another value" in stopped.stderr


def test_replay_keeps_the_programs_own_addresses_from_the_start(
    record_script, on_fake_driver, tmp_path
):
    """The hook maps memory there between its uses, as the driver or a thread may by chance."""
    mapping = "CDLL(None).mmap(c_void_p(0x500000000000), c_size_t(8192), 3, 0x22, -1, c_long(0))"
    path, done = record_script(f"""
{mapping}
host = c_void_p(0x500000000100)
for value in 1, 2:
    cuda.cuCtxSynchronize()
    c_uint64.from_address(host.value).value = value
    print(cuda.cuMemHostRegister_v2(host, c_size_t(5000), 0))
    cuda.cuMemcpyHtoD_v2(device := allocate(8), host, c_size_t(8))
    cuda.cuMemHostUnregister(host)
    cuda.cuMemcpyDtoH_v2(byref(c_uint64()), device, c_size_t(8))
""")
    assert done.stdout == "0\n0\n"
    (hook := tmp_path / "hook.py").write_text(f"""
import cupatch
from ctypes import *
@cupatch.hook("cuCtxSynchronize")
def intrude(call):
    {mapping}
""")
    replayed = tools.cupatch("replay", "--hook", hook, path, env=on_fake_driver).stdout
    assert replayed.endswith("all 16 bytes that came back are as recorded\n")
