"""The stacks and ranges in a profile."""

import json
import os
import shutil
import sys

import pytest

import cupatch
from cupatch.errors import IncompleteWarning
from cupatch.forwarder.trace.profile.sites import split_at_users_line
from cupatch.forwarder.trace.symbols import Frame
from tests.support import tools
from tests.support.cases import cuda_flags

PYTHONS = [sys.executable, *filter(None, os.environ.get("CUPATCH_TEST_PYTHONS", "").split(":"))]
# Each launch shares its line with a call that prints the stack as Python itself sees it.
SHAPES = """
import asyncio, json
def stack():
    frames, frame = [], sys._getframe(1)
    while frame:
        frames.append([frame.f_code.co_qualname, frame.f_code.co_filename, frame.f_lineno])
        frame = frame.f_back
    print(json.dumps(frames[::-1]))
    return 1
class Modèl:
    def __init__(self):
        framework.work(stack())
    def __call__(self, depth):
        return self(depth - 1) if depth else [framework.work(stack()) for _ in range(2)]
def generator():
    yield framework.work(stack())
async def coroutine():
    framework.work(stack())
for _ in range(20):
    Modèl()(3)
sorted([1], key=lambda _: sum(generator()))
asyncio.run(coroutine())
for number in range(50):
    exec(compile("\\n" * (number % 2 * 300) + "framework.work(stack())", f"{number:02}.py", "exec"))
exec(compile("framework.work(stack())", "模型/\\U0001f600.py", "exec"))
(thread := threading.Thread(target=Modèl)).start()
thread.join()
"""


def places(call):
    return [(frame.function, frame.line) for frame in call.stack]


@pytest.fixture(params=["events", "cupti"])
def timing(request, stand_in):
    """With CUPTI, a launch from a known line takes a shorter way."""
    return {"CUPATCH_CUPTI": stand_in} if request.param == "cupti" else {}


@pytest.mark.parametrize("python", PYTHONS)
def test_python_frames_are_those_that_python_sees(python, timing, profile):
    done = profile(SHAPES, python=python, env=timing)
    stacks = [[[f.function, f.file, f.line] for f in call.stack] for call in done.launches()]
    assert len(stacks) == 114
    assert stacks == [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("python", PYTHONS)
def test_helpers_work_belongs_to_the_line_that_waits(python, profile):
    text = """
def hook():
    framework.range_push(b"hook"), framework.work(1), framework.range_pop()
def train():
    framework.backward(1, None)
    framework.range_push(b"backward")
    framework.backward(1, CFUNCTYPE(None)(hook))
train()
"""
    launches = profile(text, python=python).launches()
    outer = [("<module>", 8), ("train", 7)]
    assert [(places(call), call.ranges) for call in launches] == [
        ([("<module>", 8), ("train", 5)], ()),
        (outer, ("backward",)),
        ([*outer, ("hook", 3)], ("backward", "hook")),
        (outer, ("backward",)),
    ]
    assert all(call.thread != call.pid for call in launches)


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("clocks", ["exact", "coarse"])
def test_a_helper_follows_a_thread_that_moves_on_without_a_driver_call(
    python, clocks, timing, profile, program
):
    if clocks == "coarse":
        timing["LD_PRELOAD"] = program("profile/coarse_clocks.c", "-shared", "-fPIC")
    text = """
def train():
    framework.backward_in_pool()
for _ in range(20):
    train()
    train()
    framework.range_push(b"last"), train(), framework.range_pop()
"""
    launches = profile(text, python=python, env=timing).launches()
    assert [(places(call), call.ranges) for call in launches] == [
        ([("<module>", line), ("train", 3)], ranges)
        for line, ranges in [(5, ()), (6, ()), (7, ("last",))] * 20
        for _ in range(3)
    ]


def test_threads_that_take_turns_at_known_lines_keep_their_helpers_and_ranges(timing, profile):
    text = """
from concurrent.futures import ThreadPoolExecutor
def step(name):
    framework.range_push(name), framework.work(1), framework.work(1)
    framework.backward(1, None), framework.range_pop()
other = ThreadPoolExecutor(1, initializer=framework.start)
for name in b"a", b"b", b"a":
    step(name)
    other.submit(step, name.upper()).result()
"""
    launches = [call for call in profile(text, env=timing).launches() if call.ranges]
    found = [(call.ranges, call.stack[-2].function, call.stack[-1].line) for call in launches]
    assert found == [
        ((name,), "<module>" if name.islower() else "_WorkItem.run", line)
        for name in "aAbBaA"
        for line in (4, 4, 5)
    ]


def test_each_kind_of_range(profile):
    text = """
print(framework.range_pop() < 0, framework.range_push(b"a"), framework.range_push(b"b"))
print(framework.range_pop(), framework.range_pop())
framework.work_in_each_kind_of_range()
"""
    done = profile(text)
    assert done.stdout == "True 0 1\n1 0\n"
    assert [call.ranges for call in done.launches()] == [
        ("wide", "attributes", "library:registered"),
        ("wide", "library:registered"),
        (),
    ]


def test_ranges_that_are_started_and_ended(profile):
    text = """
first, level = framework.range_start(b"first"), framework.range_push(b"pushed")
second = framework.range_start_in_domain(b"library", b"second")
framework.work(1)
print(level, framework.range_pop(), framework.range_pop() < 0), framework.work(1)
(other := threading.Thread(target=framework.range_end, args=[first])).start(), other.join()
framework.range_end(first), framework.range_end(12345), framework.backward(1, None)
framework.range_end_in_domain(b"library", second), framework.work(1)
"""
    done = profile(text)
    assert done.stdout == "0 0 True\n"
    assert [call.ranges for call in done.launches()] == [
        ("first", "pushed", "library:second"),
        ("first", "library:second"),
        ("library:second",),
        (),
    ]


def test_ranges_too_deep_are_left_out(profile):
    text = """
for change, count in (framework.range_push, 1000), (framework.range_pop, 999):
    [change(b"a") for _ in range(count)], framework.work(1)
"""
    assert [len(call.ranges) for call in profile(text).launches()] == [256, 1]


def test_another_tools_ranges_are_left_to_it(profile):
    text = "\nprint(os.environ['NVTX_INJECTION64_PATH'])"
    done = profile(text, env={"NVTX_INJECTION64_PATH": "/other.so"})
    assert done.stdout == "/other.so\n"
    assert "has no ranges" in done.stderr


def test_native_frames_have_lines_until_the_program_changes(profile, framework, tmp_path):
    program = tools.compile_c(tmp_path / "app", "profile/native.c", "-g", framework, *cuda_flags())
    done = profile([program], status=3)
    source = str(tools.PROGRAMS / "profile/native.c")
    stack = done.launches()[0].stack
    assert [(f.function, f.file, f.line) for f in stack[-3:]] == [
        ("main", source, 14),
        ("forward", source, 8),
        ("work_in", None, None),
    ]
    assert (stack[-2].library, stack[-1].library) == (str(program), str(framework))
    lines = [(row["file"], row["line"], row["gpu_ns"]) for row in done.report()["lines"]]
    assert lines[:2] == [(source, 8, 3_000_000), (source, 15, pytest.approx(200_000, abs=1))]

    shutil.copy("/bin/true", program)
    with pytest.warns(IncompleteWarning, match="app: it has gone or changed"):
        assert done.launches()[0].stack[-2].function is None


def test_native_frames_below_pythons(profile):
    (launch,) = profile("\nframework.work(1)", "--native").launches()
    assert places(launch)[0] == ("<module>", 2)
    assert places(launch)[-1] == ("work_in", None)
    assert all(frame.library for frame in launch.stack[1:])


def test_a_forked_child_has_its_own_profile(profile):
    text = """
def allocate():
    cuda.cuMemAlloc_v2(byref(c_void_p()), 8)
for _ in range(2):
    allocate()
    if os.fork() == 0:
        allocate()
        os._exit(0)
    os.wait()
"""
    done = profile(text)
    stacks = [places(call) for call in cupatch.read_trace(*done.files, only="cuMemAlloc")][1:]
    assert len(done.files) == 3
    assert stacks == [[("<module>", line), ("allocate", 3)] for line in (5, 7, 5, 7)]


@pytest.mark.parametrize(
    ("file", "library", "is_users"),
    [
        ("/home/a/model.py", None, True),
        ("<string>", None, True),
        ("/home/a/.venv/lib/python3.12/site-packages/torch/nn/linear.py", None, False),
        ("/usr/lib/python3.11/threading.py", None, False),
        ("<frozen runpy>", None, False),
        ("/tmp/torchinductor_a/xy/cxy.py", None, False),
        (f"/cache/ab/cab{'x2' * 24}y.py", None, False),
        ("/home/a/solver.cu", "/home/a/app", True),
        ("/usr/local/cuda/include/cuda_runtime.h", "/home/a/app", False),
        ("/usr/include/c++/12/bits/invoke.h", "/home/a/app", False),
        ("./csu/libc-start.c", "/usr/lib/x86_64-linux-gnu/libc.so.6", False),
    ],
)
def test_which_frames_are_the_users(file, library, is_users):
    line, _ = split_at_users_line([Frame("main", "main.py", 1), Frame("f", file, 2, library)])
    assert line == ((file, 2) if is_users else ("main.py", 1))


def test_code_that_a_library_generates_is_not_the_users():
    files = "<string>", "train.py", "/a/site-packages/triton/jit.py", "<string>"
    assert split_at_users_line([Frame("f", file, 1) for file in files])[0] == ("train.py", 1)


@pytest.mark.parametrize(
    "inner",
    [
        ["add(float*)", "__device_stub__Z3addPf(float*)"],
        ["add", "__device_stub__Z3addPf"],
        ["(anonymous namespace)::add(float*)", "__device_stub__ZN8_GLOBAL_3addEPf(float*)"],
        ["void n::add<float>(float*)", "void n::__wrapper__device_stub_add<float>(float*&)"],
        ["__device_stub__Z3addPf(float*)"],
        ["__device_stub__add(float*)"],
    ],
    ids=["nvcc", "inlined", "anonymous", "template", "tail call", "clang"],
)
def test_a_launch_belongs_to_its_own_line_and_not_to_the_kernels(inner):
    stack = [Frame("solve(int)", "a.cu", 30, "/a/app")]
    stack += [Frame(function, "a.cu", 5, "/a/app") for function in inner]
    assert split_at_users_line(stack)[0] == ("a.cu", 30)
