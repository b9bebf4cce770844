"""Each call is counted exactly once: on each real driver, by each way in, by each route."""

import json
import sys
from collections import Counter

import pytest

import cupatch
from tests.support.tools import read_counts, static_runtime_flags
from tests.support.ways import run_natively

LINKINGS = {
    "lazy": ["-Wl,-z,lazy"],
    "now": ["-Wl,-z,now"],
    "no-plt": ["-fno-plt"],
    "no-pie": ["-fno-pie", "-no-pie"],
}


@pytest.fixture(scope="session")
def exports_of():
    known = {}

    def exports_of(driver):
        if driver not in known:
            known[driver] = [entry.name for entry in cupatch.analyze(driver).entries]
        return known[driver]

    return exports_of


@pytest.fixture
def native_counts(real_driver, exports_of, program, tmp_path):
    """Runs a command natively, with a breakpoint on every export."""

    def native_counts(command):
        (tmp_path / "functions").write_text("\n".join(exports_of(real_driver)))
        variables = {
            "LD_PRELOAD": program("breakpoints.c", "-shared", "-fPIC", "-ldl"),
            "FUNCTIONS": tmp_path / "functions",
            "HITS": tmp_path / "hits",
        }
        output = run_natively(real_driver, command, variables).stdout
        return output, dict(Counter((tmp_path / "hits").read_text().split()))

    return native_counts


@pytest.mark.parametrize("linking", LINKINGS)
def test_linked_calls(way, linked, linking, tmp_path):
    command = [linked("plain.c", *LINKINGS[linking]), 1000]
    output, counts = way.count(command, tmp_path)
    assert counts == {"cuDriverGetVersion": 1000}
    assert output == run_natively(way.driver, command).stdout


@pytest.mark.parametrize("linking", ["lazy", "no-pie"])
@pytest.mark.parametrize("route", ["address", "dlsym", "threads"])
def test_calls_through_pointers(way, linked, route, linking, tmp_path):
    output, counts = way.count([linked("routes.c", *LINKINGS[linking]), route], tmp_path)
    assert counts == json.loads(output)


def test_each_version_of_get_proc_address(way, linked, exports_of, tmp_path):
    lookups = [name for name in exports_of(way.driver) if name.startswith("cuGetProcAddress")]
    assert len(lookups) == {"460": 0, "470": 1}.get(way.driver.parent.name, 2)
    for lookup in lookups:
        for through_itself in ([], ["itself"]):
            output, counts = way.count([linked("routes.c"), lookup, *through_itself], tmp_path)
            assert counts == json.loads(output)


def test_constructors_destructors_and_exit_handlers(way, linked, tmp_path):
    library = linked("early_and_late.c", "-shared", "-fPIC", name="libearly.so")
    command = [linked("plain.c", "-Wl,--no-as-needed", library), 10]
    assert way.count(command, tmp_path)[1] == {"cuDriverGetVersion": 14}


def test_after_fork(way, linked, tmp_path):
    pids, counts = way.count([linked("forks.c"), "exit"], tmp_path)
    assert counts == {"cuDriverGetVersion": 11}
    for n, pid in enumerate(pids.split()):
        assert read_counts(tmp_path / f"counts.json.{pid}") == {"cuDriverGetVersion": 100 + n}
    assert len(list(tmp_path.iterdir())) == 7


def test_ctypes(way, tmp_path):
    script = """
import ctypes
driver = ctypes.CDLL("libcuda.so.1")
name = ctypes.c_char_p()
for _ in range(25):
    driver.cuGetErrorName(100, ctypes.byref(name))
print(name.value.decode(), driver.cuMemGetAttribute(0, 0, 0, 0))
"""
    output, counts = way.count([sys.executable, "-c", script], tmp_path)
    assert output.split()[0] == "CUDA_ERROR_NO_DEVICE"
    assert counts == {"cuGetErrorName": 25, "cuMemGetAttribute": 1}


def test_cuda_python(way, native_counts, tmp_path):
    script = """
from cuda.bindings import driver
print([driver.cuDriverGetVersion() for _ in range(25)][-1])
"""
    command = [sys.executable, "-c", script]
    expected_output, expected_counts = native_counts(command)
    assert expected_counts["cuDriverGetVersion"] == 25
    assert way.count(command, tmp_path) == (expected_output, expected_counts)


def test_static_cuda_runtime(way, program, native_counts, tmp_path):
    command = [program("runtime.c", *static_runtime_flags())]
    expected = native_counts(command)
    assert expected[1]["cuDriverGetVersion"] > 0
    assert way.count(command, tmp_path) == expected


@pytest.mark.parametrize("name", ["run", "auditor"])
def test_driver_found_by_rpath_or_absolute_path(
    name, real_driver, way_for, linked, program, tmp_path
):
    way, no_path = way_for(name, real_driver), {"LD_LIBRARY_PATH": ""}
    by_rpath = linked("plain.c", f"-Wl,--disable-new-dtags,-rpath,{real_driver.parent}")
    assert way.count([by_rpath, 7], tmp_path, env=no_path)[1] == {"cuDriverGetVersion": 7}
    by_path = [program("opens.c", "-ldl"), real_driver]
    assert way.count(by_path, tmp_path, env=no_path)[1] == {"cuDriverGetVersion": 1}


def test_driver_that_is_closed_and_opened_again(way, program, tmp_path):
    command = [program("opens.c", "-ldl"), *["libcuda.so.1"] * 9]
    assert way.count(command, tmp_path)[1] == {"cuDriverGetVersion": 9}


@pytest.mark.parametrize("counting", [False, True])
@pytest.mark.parametrize("name", ["auditor", "bundle"])
def test_every_lookup_gives_the_native_answer(
    name, counting, real_driver, way_for, program, exports_of, made_once, tmp_path
):
    exports = exports_of(real_driver)
    base_names = {name.partition("_")[0] for name in exports}
    names = "\n".join(sorted({*exports, *base_names, "cuNoSuchFunction", "cuCtxGetDevice_v2"}))
    command = [program("lookups.c", "-ldl")]
    expected = made_once(
        real_driver,
        "lookups.txt",
        lambda path: path.write_text(run_natively(real_driver, command, input=names).stdout),
    ).read_text()
    counts = tmp_path / "counts.json" if counting else None
    done = way_for(name, real_driver).run(command, counts, input=names)
    assert done.stderr == ""
    assert done.stdout.splitlines() == expected.splitlines()
    assert "dlsym cuNoSuchFunction: missing" in expected
    assert ("cuGetProcAddress" in exports) == (" cuLaunchKernel_ptsz\n" in expected)
