"""Real programs give their native results, and no launch goes uncounted."""

import os

import pytest

from tests.gpu.conftest import last_json
from tests.support.tools import read_counts

KERNEL_LAUNCHES = ("cuLaunchKernel", "cuLaunchCooperativeKernel")


@pytest.mark.parametrize("name", ["resnet", "gpt2", "jax", "cupy", "static-cudart"])
@pytest.mark.parametrize("way_name", ["auditor", "bundle"])
def test_workload(name, way_name, real_driver, way_for, workload, native_output, tmp_path):
    way = way_for(way_name, real_driver)
    search_path = f"{way.bundle or real_driver.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    profile = ["--profile"] if name in ("resnet", "gpt2") else []
    done = way.run(
        [*workload(name), *profile], tmp_path / "c", env={"LD_LIBRARY_PATH": search_path}
    )
    report, counts = last_json(done.stdout), read_counts(tmp_path / "c")
    launches = sum(
        calls for function, calls in counts.items() if function.startswith(KERNEL_LAUNCHES)
    )
    print(f"{launches} launches, {report.get('kernels')} kernels, {sum(counts.values())} calls")

    assert "cupatch" not in done.stderr
    assert report["result"] == last_json(native_output(workload(name)))["result"]
    assert launches > 0
    if "kernels" in report:
        assert launches == report["kernels"]
