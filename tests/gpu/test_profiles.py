"""Profiles of real programs, with the real CUPTI. `-s` shows each report."""

import json
import sys

import pytest

from tests.gpu.conftest import PROGRAMS, SECONDS, last_json
from tests.support import tools


@pytest.fixture(params=["local", "tcp"])
def report_on(request, servers, tmp_path):
    def report_on(command):
        options, variables = [], {}
        if request.param != "local":
            server, _ = servers(request.param)
            options, variables = ["--remote", server.url], server.credentials
        words = ["profile", "-o", tmp_path / "profile", *options, "--", *command]
        print(tools.cupatch(*words, env=variables, timeout=SECONDS).stderr[-4000:])
        report = json.loads(tools.cupatch("report", "--json", *tmp_path.glob("profile*")).stdout)
        assert (report["timing"], report["dropped_records"]) == ("cupti", 0)
        return report

    return report_on


def share_of(source, report):
    own = sum(line["gpu_ns"] for line in report["lines"] if line["file"] == str(source))
    return own / report["gpu_ns"]


def test_planted_costs(report_on):
    source = PROGRAMS / "slow_steps.py"
    lines = enumerate(source.read_text().splitlines(), 1)
    marked = {text.rpartition("# ")[2]: number for number, text in lines}
    report = report_on([sys.executable, source])
    assert [line["line"] for line in report["lines"][:2]] == [marked["backward"], marked["forward"]]
    findings = {(finding["id"], finding["line"]) for finding in report["findings"]}
    assert {("hidden_wait", marked["mask"]), ("pageable_copy", marked["upload"])} <= findings
    assert report["ranges"][0]["name"] == "forward"


@pytest.mark.alone
@pytest.mark.parametrize("name", ["resnet", "gpt2", "reduce_overhead"])
def test_agrees_with_pytorchs_profiler(name, report_on, workload, native_output):
    theirs = last_json(native_output([*workload(name), "--profile"]))
    report = report_on(workload(name))
    assert sum(kernel["launches"] for kernel in report["kernels"]) == theirs["kernels"]
    kernel_ns = sum(kernel["gpu_ns"] for kernel in report["kernels"])
    assert kernel_ns == pytest.approx(theirs["kernel_ns"], rel=0.03)
    assert share_of(PROGRAMS / "workloads.py", report) >= 0.99


@pytest.mark.parametrize("name", ["jax", "cupy"])
def test_other_frameworks_get_lines(name, report_on, workload):
    assert share_of(PROGRAMS / "workloads.py", report_on(workload(name))) >= 0.99


def test_cpp_gets_lines(report_on, cuda_program):
    source = PROGRAMS / "vector.cu"
    report = report_on([cuda_program(source.name, "-g")])
    assert share_of(source, report) >= 0.99
    lines = source.read_text().splitlines()
    assert any("<<<" in lines[line["line"] - 1] for line in report["lines"] if line["line"])
