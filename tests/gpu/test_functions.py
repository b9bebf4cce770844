"""On a GPU, nearly every forwarded function gives the same results remotely as natively."""

import difflib
import json
import re
from collections import defaultdict

import pytest

from cupatch.forwarder.api.generate import description, status_page
from tests.gpu.conftest import PROGRAMS
from tests.support import tools

FOLDER = PROGRAMS / "functions"
SOURCES = sorted(FOLDER.glob("*.c"))
CASES = [
    name
    for source in SOURCES
    for name in re.findall(r"^CASE\((\w+), (?!PARTNER)", source.read_text(), re.M)
]


@pytest.fixture(scope="session")
def functions():
    return description.describe(description.read_header(["gcc"]))


@pytest.fixture(scope="session")
def function_case(program, made_once):
    """The command that runs a case."""

    def compile_kernels(cubin):
        for form in ("ptx", "fatbin", "cubin"):
            output = cubin.with_suffix(f".{form}")
            tools.run(["nvcc", "-arch=native", f"-{form}", "-o", output, FOLDER / "kernels.cu"])

    kernels = made_once(FOLDER, "kernels.cubin", compile_kernels).with_suffix("")
    built = program(*SOURCES, f"-I{tools.cuda_folder()}/include", "-ldl")
    return lambda name: [built, kernels, name]


def results_in(output):
    """Each function that was called, by its exported name, and all that it returned."""
    results = defaultdict(set)
    for name, result in re.findall(r"\b(cu\w+) = (\d+)", output):
        results[name].add(int(result))
    return results


@pytest.mark.parametrize("transport", ["unix", "tcp"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.timeout(90)
def test_functions(name, transport, function_case, native_output, remotely, servers, functions):
    expected = native_output(function_case(name))
    assert [line for line in expected.splitlines() if "UNEXPECTED" in line] == []
    done = remotely(transport, function_case(name), {"CUPATCH_SHORTCUTS": "none"})
    differences = difflib.unified_diff(expected.splitlines(), done.stdout.splitlines(), lineterm="")
    assert (done.stdout == expected, done.stderr) == (True, ""), "\n".join(differences)

    _, server_log = servers(transport)
    travelling = {function.name for function in functions if function.travels}
    assert results_in(expected).keys() & travelling <= results_in(server_log.read_text()).keys()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.timeout(90)
def test_functions_with_shortcuts(name, function_case, native_output, remotely):
    def lines_of(output):
        """The worker makes graphs of its own, which take up numbers."""
        return re.sub(r"(graph|cluster)_\d+", r"\1", output).splitlines()

    done = remotely("tcp", function_case(name), {"CUPATCH_SHORTCUTS": "all"})
    assert lines_of(done.stdout) == lines_of(native_output(function_case(name)))
    assert done.stderr == ""


def test_the_cases_call_nine_functions_in_ten(function_case, native_output, functions, tmp_path):
    output = "".join(native_output(function_case(name)) for name in CASES)
    results = dict(sorted(results_in(output).items()))
    measured = {
        "driver_version": int(re.search(r"driver_version: (\d+)", output)[1]),
        "succeeded": [name for name, codes in results.items() if 0 in codes],
        "refused": [name for name, codes in results.items() if 0 not in codes],
    }
    (fresh := tmp_path / status_page.GPU_RUN.name).write_text(json.dumps(measured, indent=1) + "\n")
    print(f"If the cases have changed, copy {fresh} to {status_page.GPU_RUN}.")

    forwarded = {function.name for function in status_page.forwarded(functions)}
    assert len(forwarded & results.keys()) >= 0.9 * len(forwarded)
    committed = status_page.GpuRun.read(tools.ROOT / status_page.GPU_RUN)
    assert committed.called == results.keys()
    assert committed.succeeded <= set(measured["succeeded"])
