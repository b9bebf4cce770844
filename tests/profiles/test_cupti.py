"""GPU times from a stand-in for CUPTI, and what happens when they cannot be had."""

import signal

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from tests.support import tools
from tests.support.profiles import microseconds


@pytest.fixture
def with_cupti(profile, stand_in):
    def with_cupti(text, *options, env=None, **more):
        return profile(text, *options, env={"CUPATCH_CUPTI": stand_in} | (env or {}), **more)

    return with_cupti


def times(done):
    return [microseconds(call.gpu_ns) for call in done.launches()]


def test_a_graph_has_its_kernels_copies_and_fills(with_cupti, tmp_path):
    text = """
stream, memory, graph, executable = (c_void_p() for _ in range(4))
cuda.cuStreamCreate(byref(stream), 1), cuda.cuMemAlloc_v2(byref(memory), 64000)
cuda.cuStreamBeginCapture_v2(stream, 0)
framework.work_in(stream, 5), cuda.cuMemsetD8Async(memory, 0, 16000, stream)
cuda.cuMemcpyDtoDAsync_v2(memory, memory, 32000, stream), framework.work_in(stream, 7)
cuda.cuStreamEndCapture(stream, byref(graph))
cuda.cuGraphInstantiateWithFlags(byref(executable), graph, 0)
[cuda.cuGraphLaunch(executable, stream) for _ in range(3)]
"""
    done = with_cupti(text)
    spans = [(s.kind, s.kernel, s.duration_ns) for s in done.launches()[-1].gpu_spans]
    assert spans == [
        ("kernel", "work", 5000),
        ("fill", None, 1000),
        ("copy", None, 2000),
        ("kernel", "work", 7000),
    ]
    report = done.report()
    assert report["kernels"] == [{"name": "work", "launches": 7, "gpu_ns": 36_000}]
    assert report["other_work"] == [
        {"name": "copy in cuGraphLaunch", "calls": 3, "gpu_ns": 6000},
        {"name": "fill in cuGraphLaunch", "calls": 3, "gpu_ns": 3000},
    ]
    assert (report["lines"][0]["line"], report["lines"][0]["gpu_ns"]) == (9, 45_000)
    assert (report["timing"], report["untimed_calls"]) == ("cupti", 0)

    tools.cupatch("export", "-o", tmp_path / "timeline", done.path)
    events = [p.track_event for p in Trace.FromString((tmp_path / "timeline").read_bytes()).packet]
    names = [event.name for event in events if event.terminating_flow_ids]
    assert names[1:] == ["work", "fill in cuGraphLaunch", "copy in cuGraphLaunch", "work"] * 3


@pytest.mark.parametrize("is_remote", [False, True])
def test_many_records_reach_their_calls_on_the_programs_clock(is_remote, with_cupti, remote):
    text = """
def launch():
    framework.start(), [framework.work(number % 3) for number in range(1500)]
threads = [threading.Thread(target=launch) for _ in range(2)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
framework.tiny()
"""
    *launches, last = with_cupti(text, *remote * is_remote).launches()
    for thread in {call.thread for call in launches}:
        own = [call.gpu_ns for call in launches if call.thread == thread]
        assert own == [0, *[0, 1000, 2000] * 500]
    assert (len(launches), last.gpu_ns) == (3002, 0)
    # The stand-in's clock is decades away.
    delays = [call.gpu_spans[0].start_ns - call.start_ns for call in launches]
    assert -1e9 < min(delays) <= max(delays) < 300e9


def test_a_known_lines_launches_have_their_own_kernels_streams_and_results(with_cupti):
    text = """
stream, module, kernel = c_void_p(), c_void_p(), c_void_p()
cuda.cuStreamCreate(byref(stream), 1), print(stream.value)
arguments = (c_void_p * 1)(addressof(nanoseconds := c_int(4000)))
for name in b"work", b"nothing", b"work":
    cuda.cuModuleLoadData(byref(module), b"add")
    cuda.cuModuleGetFunction(byref(kernel), module, name)
    for grid in 1, 2, 0, 3:
        shape, config = (grid, 1, 1, 1, 1, 1, 0), (c_void_p * 7)(1 << 32 | grid, *[1 << 32 | 1] * 2)
        config[4] = stream
        cuda.cuLaunchKernel(kernel, *shape, None, arguments, None)
        cuda.cuLaunchKernel_ptsz(kernel, *shape, None, arguments, None)
        cuda.cuLaunchKernel(kernel, *shape, stream, arguments, None)
        cuda.cuLaunchKernelEx(config, kernel, arguments, None)
    cuda.cuModuleUnload(module)
"""
    done = with_cupti(text)
    own = int(done.stdout)
    found = [
        (call.kernel, call.stack[-1].line, call.result, [span.stream for span in call.gpu_spans])
        for call in done.launches()
    ]
    assert found == [
        (name, line, int(grid == 0), [stream] * (grid > 0))
        for name in ("work", "nothing", "work")
        for grid in (1, 2, 0, 3)
        for line, stream in enumerate([1, 2, own, own], 11)
    ]
    grids = [call.arguments["gridDimX"] for call in done.launches()[::4]]
    assert grids == [1, 2, 0, 3] * 3


def test_a_hook_that_is_added_later_sees_a_known_lines_launches(with_cupti):
    text = """
import contextlib, cupatch
seen = []
note = cupatch.hook("cuLaunchKernel")(lambda call: seen.append(step))
for step in range(6):
    with cupatch.hooked(note) if step in (3, 4) else contextlib.nullcontext():
        framework.work(step)
print(seen)
"""
    done = with_cupti(text)
    assert (done.stdout, times(done)) == ("[3, 4]\n", [0, 1, 2, 3, 4, 5])


def test_a_busy_program_that_is_killed_keeps_the_records_of_full_buffers(with_cupti):
    text = """
[framework.work(number % 3) for number in range(6000)]
os.kill(os.getpid(), 9)
"""
    found = [call.gpu_ns for call in with_cupti(text, status=-signal.SIGKILL).launches()]
    kept = found.index(None)
    assert kept > 4000
    assert found == ([0, 1000, 2000] * 2000)[:kept] + [None] * (6000 - kept)


def test_the_rest_is_collected_once_buffers_have_stopped_filling(with_cupti):
    text = """
import time
[framework.work(1) for _ in range(3000)]
cuda.cuCtxSynchronize(), time.sleep(0.1), cuda.cuCtxSynchronize()
os.kill(os.getpid(), 9)
"""
    assert times(with_cupti(text, status=-signal.SIGKILL)) == [1] * 3000


def test_a_program_that_never_waits_loses_no_record(with_cupti):
    report = with_cupti("\n[framework.work(1) for _ in range(140_000)]").report()
    assert report["kernels"] == [{"name": "work", "launches": 140_001, "gpu_ns": 140_000_000}]


@pytest.mark.parametrize("env", [{}, {"CUPATCH_TRACE_ONLY": "cuLaunchKernel"}])
def test_a_known_line_starts_no_work_while_it_is_captured(env, with_cupti):
    text = """
stream = c_void_p()
cuda.cuStreamCreate(byref(stream), 1)
for step in range(4):
    step == 2 and cuda.cuStreamBeginCapture_v2(stream, 0)
    framework.work_in(stream, 5)
    step == 2 and cuda.cuStreamEndCapture(stream, byref(c_void_p()))
"""
    done = with_cupti(text, env=env)
    assert times(done) == [5, 5, None, 5]
    assert done.report()["untimed_calls"] == 0


def test_losses_are_counted(with_cupti):
    text = """
framework.tiny(), framework.work(5), cuda.cuCtxSynchronize()
framework.work(7)
os.kill(os.getpid(), 9)
"""
    done = with_cupti(text, env={"STAND_IN_DROPS": 1}, status=-signal.SIGKILL)
    assert times(done) == [None, 5, None]
    assert "2 of these calls could not be timed" in done.stderr
    assert "1 of CUPTI's records were dropped" in done.stderr


@pytest.mark.parametrize("way", ["dlsym", "import"])
def test_the_programs_own_profiler_gets_cupti(way, profile, stand_in, program):
    flags = "-shared", "-fPIC", f"-I{tools.cuda_folder()}/include", "-Wl,-z,now", stand_in
    own = program("profile/own_profiler.c", *flags, f"-Wl,-rpath,{stand_in.parent}")
    # The library is found among those that are loaded, so it must come before the first launch.
    text = f"""
import os, sys; from ctypes import *
cupti, own, framework = CDLL({str(stand_in)!r}), CDLL({str(own)!r}), CDLL(sys.argv[1])
framework.start(), framework.work(5)
ignore = CFUNCTYPE(None)(lambda: None)
subscribe = own.subscribe if {way == "import"} else cupti.cuptiSubscribe
print(subscribe(byref(c_void_p()), ignore, None))
print(cupti.cuptiActivityRegisterCallbacks(ignore, ignore))
framework.work(0), framework.work(7)
"""
    done = profile(text, prelude="", env={"CUPATCH_CUPTI": ""})
    assert (done.stdout, times(done)) == ("0\n0\n", [5, 0, 7])
    assert [call.gpu_spans[0].kind for call in done.launches()] == ["kernel", None, None]
    assert "Some times come from events" in done.stderr
    assert done.report()["why_events"] == ["the program took CUPTI for a profiler of its own"]


def test_a_profiler_that_came_first_keeps_it(profile, stand_in):
    text = f"""
import sys; from ctypes import *
ignore = CFUNCTYPE(None)(lambda: None)
CDLL({str(stand_in)!r}).cuptiSubscribe(byref(c_void_p()), ignore, None)
(framework := CDLL(sys.argv[1])).start(), framework.work(5)
"""
    done = profile(text, prelude="", env={"CUPATCH_CUPTI": ""})
    assert times(done) == [5]
    assert "the program, or another tool, is using CUPTI" in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("env", "why"),
    [
        ({"CUPATCH_CUPTI": "/absent/libcupti.so"}, "cannot be loaded (/absent/libcupti.so: "),
        ({"STAND_IN_VERSION": 140000}, "only CUPTI 12 and 13 can be read"),
        # NVIDIA's wheel is found, and makes nothing of the test driver.
        ({"CUPATCH_CUPTI": ""}, "CUPTI did not start (CUPTI_ERROR_"),
    ],
)
def test_without_cupti_events_are_used_and_the_report_says_why(env, why, with_cupti):
    done = with_cupti("\nframework.work(5)", env=env)
    assert times(done) == [5]
    assert why in " ".join(done.stderr.split())
