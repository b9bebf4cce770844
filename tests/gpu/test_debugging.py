"""Searches, reproducers and sanitizers on real programs. `-s` shows what each search costs."""

import re
import sys
import time

import numpy
import pytest

import cupatch
from tests.gpu.conftest import PROGRAMS
from tests.recordings.test_blame import TYPES
from tests.recordings.test_reproducer import WITHOUT_CUPATCH
from tests.support import recordings, tools

IN_CUDA = ("fault", "overrun", "pointers", "textures")


def origin_of(mark):
    source = PROGRAMS / ("planted.cu" if mark in IN_CUDA else "planted.py")
    lines = enumerate(source.read_text().splitlines(), 1)
    (line,) = (number for number, text in lines if re.search(f" (#|//) {mark}$", text))
    return f" from {source}:{line}"


@pytest.fixture(scope="session")
def planted(cuda_program, made_once):
    """The recording of a program. Another `run` is another recording."""

    def planted(*words, run=1):
        def record(path):
            is_cuda = words[0] in IN_CUDA
            program = (
                [cuda_program("planted.cu", "-g")]
                if is_cuda
                else [sys.executable, PROGRAMS / "planted.py"]
            )
            assert "cannot be recorded" not in recordings.record(path, [*program, *words]).stderr

        return made_once(("planted", words, run), "recording", record)

    return planted


def search(*words, status):
    """Its first line. The recording is the last word."""

    def timed(*words, status):
        start = time.monotonic()
        return tools.cupatch(*words, status=status).stdout, time.monotonic() - start

    (found, seconds), (_, plain) = (
        timed(*words, status=status),
        timed("replay", "--keep-going", words[-1], status=None),
    )
    print(f"{found}{seconds:.1f} s, {seconds / plain:.1f} times a plain replay")
    return found.splitlines()[0]


@pytest.mark.parametrize("dtype", TYPES)
def test_nan_is_blamed_on_the_logarithm(dtype, planted):
    found = search("replay", "--find", "nan", planted("nan", dtype), status=1)
    assert re.match(
        rf"call \d+ .*log_kernel.*{re.escape(origin_of('nan'))} first made a NaN", found
    )


@pytest.mark.parametrize("by", ["replay", "diff"])
def test_unstable_sum_is_blamed_on_index_add(by, planted):
    words = ["--find", "unstable"] if by == "replay" else ["--replay", planted("unstable", run=2)]
    found = search(by, *words, planted("unstable"), status=1)
    assert re.match(rf"call \d+ .*index.*{re.escape(origin_of('unstable'))} is the first", found)


def test_fault_is_blamed_on_the_second_gather(planted):
    replayed = tools.cupatch("replay", planted("fault")).stdout
    assert re.search(
        rf"came again at call \d+ .*gather.*{re.escape(origin_of('fault'))}\n", replayed
    )
    assert "faults: 1;" in recordings.dry_run_of(planted("fault"))


@pytest.mark.parametrize("name", ["resnet", "gpt2"])
def test_healthy_model_has_no_nan(name, workload, tmp_path):
    recordings.record(tmp_path / "recording", workload(name))
    assert search("replay", "--find", "nan", tmp_path / "recording", status=0).startswith("No NaN")


def run_reproducer(path, mark, folder, index=0):
    """Of a launch from the marked line. Returns what its run.py says."""
    launches = cupatch.read_recording(path, only="launch")
    number = [call.number for call in launches if call.mention.origin == origin_of(mark)][index]
    print(tools.cupatch("extract", path, "--launch", number, "--reproducer", "-o", folder).stdout)
    return tools.run([sys.executable, "-c", WITHOUT_CUPATCH, folder / "run.py"]).stdout


def test_reproducer_of_the_nan(planted, tmp_path):
    said = run_reproducer(planted("nan", "float32"), "nan", tmp_path, index=2)
    assert re.search(r"as float32, [1-9]\d* NaNs: the same bits", said)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 10e6


@pytest.mark.parametrize("name", ["product", "triton"])
def test_reproducer_of_a_librarys_kernel(name, planted, tmp_path):
    assert "0 NaNs: the same bits" in run_reproducer(planted(name), name, tmp_path)


def test_reproducer_follows_pointers_and_takes_a_rebuilt_module(planted, tmp_path):
    run_reproducer(planted("pointers"), "pointers", folder := tmp_path / "out")
    rows = [each.view("float32")[:256] for each in numpy.load(folder / "outputs.npz").values()]
    assert numpy.array_equal(rows, [2 * numpy.arange(256)] * 2)
    (source := tmp_path / "changed.cu").write_text(
        (PROGRAMS / "planted.cu").read_text().replace("*= 2", "*= 2.00001f")
    )
    tools.run(["nvcc", "-arch=native", "-cubin", "-o", tmp_path / "changed.cubin", source])
    command = [sys.executable, folder / "run.py", tmp_path / "changed.cubin"]
    assert "within 0.0001" in tools.run(command).stdout
    assert " differ; " in tools.run([*command, "--tolerance=0"], status=1).stdout


def test_sanitizer_sees_an_overrun_in_a_replay(planted):
    def checked(name):
        return tools.run(
            ["compute-sanitizer", *tools.CUPATCH, "replay", planted(name)], status=None
        ).stdout

    assert re.search(r"Invalid __global__ write of size 4 bytes\n.* at fill", checked("overrun"))
    assert "may miss an overrun" in (healthy := checked("pointers"))
    assert "Invalid __global__" not in healthy


def test_exact_bounds_change_no_result(planted):
    for path in (planted("nan", "bfloat16"), planted("product")):
        assert tools.cupatch("replay", "--bounds=exact", path).stdout.endswith("as recorded\n")


@pytest.mark.parametrize("name", ["transforms", "textures"])
def test_program_replays(name, planted):
    assert tools.cupatch("replay", planted(name)).stdout.endswith("as recorded\n")


def test_cuda_11_runtime_is_named_when_it_is_recorded(tmp_path):
    fatbin = tmp_path / "planted.fatbin"
    tools.run(
        ["nvcc", "-arch=native", "-fatbin", "--no-compress", "-o", fatbin, PROGRAMS / "planted.cu"]
    )
    done = recordings.record(
        tmp_path / "recording", [sys.executable, PROGRAMS / "runtime_11.py", fatbin]
    )
    assert done.stdout == "[0.0, 1.0, 2.0, 3.0]\n"
    assert "as the CUDA 11 runtime does" in done.stderr


def test_flax_passes_its_dry_run_and_replays(tmp_path):
    recordings.record(tmp_path / "recording", [sys.executable, PROGRAMS / "flax_training.py"])
    lines = recordings.dry_run_of(tmp_path / "recording").splitlines()
    print(*[line[:100] + line[100:][-200:] for line in lines if "leak:" not in line][:30], sep="\n")
    assert "faults: 0;" in lines[-1]
    assert tools.cupatch("replay", tmp_path / "recording").stdout.endswith("as recorded\n")


def test_two_runs_of_jax_agree(workload, tmp_path):
    for name in "ab":
        recordings.record(tmp_path / name, workload("jax"))
    assert "They agree" in tools.cupatch("diff", tmp_path / "a", tmp_path / "b").stdout
