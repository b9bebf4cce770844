"""Real programs replay bit for bit."""

import json
import re

import numpy
import pytest

from tests.gpu.conftest import LAPTOP, PROGRAMS, RUNTIME_CASES, last_json
from tests.recordings.test_cases import CONTESTED, WAITING, WRITTEN_BY_CALLBACKS
from tests.support import cases, recordings, tools
from tests.support.server import Server

WORKLOADS = "resnet gpt2 compiled jax cupy graph cublas cublaslt static-cudart".split()
# What the recorder says of each.
NOT_RECORDED = {
    "managed_variable": "managed variable",
    "virtual_memory_on_device_and_host": "that kind of memory",
    "ipc_between_processes": "another process",
}
LEFT_OUT = [*WAITING, *WRITTEN_BY_CALLBACKS, "stream_waits_for_a_host_value"]


def replayed(path, *options, **more):
    done = tools.cupatch("replay", path, *options, timeout=100, **more)
    print(done.stdout)
    return done.stdout


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name, workload, native_output, tmp_path):
    path = tmp_path / "recording"
    done = recordings.record(path, workload(name), timeout=100)
    print(done.stderr[-1500:], path.stat().st_size, "bytes")
    assert "cannot be recorded" not in done.stderr
    on_laptop = [*LAPTOP, PROGRAMS / "laptop.sh", *tools.CUPATCH]
    checked = tools.run([*on_laptop, "replay", "--dry-run", path], status=None).stdout.splitlines()
    print(*[line[:400] for line in checked if not line.startswith("leak")][-8:], sep="\n")
    assert re.search(r"all [1-9]\d* bytes that came back are as recorded\n$", replayed(path))
    recordings.assert_all_resolved(checked[-1])
    assert last_json(done.stdout) == last_json(native_output(workload(name)))


def test_changed_input_byte_of_a_training_step(workload, tmp_path):
    recordings.record(tmp_path / "recording", workload("resnet"), timeout=100)
    # The high byte of a pixel, in the first 8 MiB of the first batch.
    changed = recordings.with_changed_input(
        tmp_path / "recording", tmp_path / "changed", 8 << 20, 4003
    )
    found = replayed(changed, status=1)
    assert re.search(
        r"first difference at call \d+ .* last used by call \d+ \(cuLaunchKernel", found
    )
    assert (
        "differs at byte 4003"
        in tools.cupatch("diff", tmp_path / "recording", changed, status=1).stdout
    )


def test_two_runs_of_pytorch_agree(workload, tmp_path):
    for name in "ab":
        recordings.record(tmp_path / name, workload("graph"))
    assert "They agree" in tools.cupatch("diff", tmp_path / "a", tmp_path / "b").stdout


def test_static_runtime_taken_apart(workload, real_driver, tmp_path):
    path = tmp_path / "recording"
    recordings.record(path, workload("static-cudart"))
    launch = recordings.calls_of(path, "cuLaunchKernel")[0].number
    buffer = recordings.calls_of(path, "cuMemAlloc")[0].number
    replayed(path, "--until", launch, f"--dump=A{buffer}:float32={tmp_path}/a.npy")
    assert (numpy.load(tmp_path / "a.npy") == 1 + numpy.arange(1 << 16) / 2).all()
    assert "4 bytes to scale" in tools.cupatch("replay", "--dry-run", "-v", path).stdout

    changed = recordings.with_changed_input(path, tmp_path / "changed", 4 << 16, 3)
    assert "of accumulate(float*, int))" in replayed(changed, status=1)

    tools.cupatch("extract", path, "-o", tmp_path / "out", "--launch", launch)
    (module,) = json.loads((tmp_path / f"out/launch-{launch}.json").read_text())["modules"]
    cubins = [f.read_bytes() for f in (tmp_path / "out").glob(module.replace("fatbin", "*.cubin"))]
    assert any(cubin.startswith(b"\x7fELF") and b"accumulate" in cubin for cubin in cubins)

    for transport in ("unix", "tcp"):
        with Server(transport, real_driver) as server:
            assert replayed(path, "--remote", server.url, env=server.credentials) == replayed(path)


def test_gpus_writes_are_compared_beside_a_threads(case, tmp_path):
    """It takes two cores for the thread to write during a copy."""
    recordings.record(tmp_path / "recording", case(CONTESTED))
    copies = recordings.calls_of(tmp_path / "recording", "cuMemcpy2D")
    # If the thread got no core during a copy, there is no warning, and its page is compared too.
    undisturbed = sum(not copy.notes for copy in copies)
    print(undisturbed, "copies were undisturbed")
    assert undisturbed < len(copies) == 50
    # A page for each of 51 kernels. Each copy has a page and a word beside the thread's.
    assert f"all {(51 + undisturbed) * 4096 + 50 * 4100} bytes" in replayed(tmp_path / "recording")


@pytest.mark.parametrize(
    "name", [n for n in cases.names_in([*cases.SOURCES, RUNTIME_CASES]) if n not in LEFT_OUT]
)
def test_case(name, case, native_output, tmp_path):
    command = case(name) if name == "managed_variable" else case(name, "-DWITHOUT_MANAGED_VARIABLE")
    done = recordings.record(tmp_path / "recording", command, timeout=60)
    assert done.stdout == native_output(command)
    assert ("a thread wrote" in done.stderr) == (name == CONTESTED)
    if name in NOT_RECORDED:
        assert NOT_RECORDED[name] in done.stderr
    else:
        assert replayed(tmp_path / "recording").endswith("as recorded\n")
