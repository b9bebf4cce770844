"""Drivers that are built unlike any real one, with exports that the headers do not know."""

import re

import pytest

import cupatch
from tests.support.tools import compile_driver, read_counts, run

BUILDS = {
    "optimised": ["-Wl,-Bsymbolic"],
    "unoptimised": ["-O0", "-Wl,-Bsymbolic"],
    "small": ["-Os", "-Wl,-Bsymbolic,--hash-style=sysv"],
    "hardened": ["-fcf-protection", "-fstack-protector-all", "-fno-plt", "-Wl,-z,now"],
    "packed": ["-Wl,-Bsymbolic,-z,pack-relative-relocs,--hash-style=gnu"],
    "runpath": ["-Wl,-z,noseparate-code,--enable-new-dtags,-rpath,/nowhere"],
}
TRAMPOLINES = {"cuDriverGetVersion", "cuInit", "cuWeigh", "cuLogsFirst"}
COUNTS = {
    "cuWeigh": 3,
    "cuSum": 4,
    "cuFromTable": 2,
    "cuDriverGetVersion": 6,
    "cuGetProcAddress": 1,
    "cuInit": 1,
    "cuShutDown": 1,
}


@pytest.fixture(params=BUILDS)
def driver(request, made_once):
    flags = BUILDS[request.param]
    return made_once(
        flags, "libcuda.so.1", lambda path: compile_driver(path.parent, "odd_driver.c", *flags)
    )


def check_slots(driver, nm):
    """Returns the analysis, and the addresses that `nm` gives."""
    symbols = run([nm, driver]).stdout
    addresses = {name: int(at, 16) for at, name in re.findall(r"^(\w+) \w (\w+)", symbols, re.M)}
    model = cupatch.analyze(driver)
    assert {entry.name: entry.slot for entry in model.entries if entry.slot} == {
        name: addresses[f"slot_{name}"] for name in TRAMPOLINES
    }
    assert model.entry("cuWeigh").target == addresses["weigh"]
    assert model.entry("cuInit").shape == "indirect-call"
    return model, addresses


def test_slots_are_those_of_the_source(driver):
    model, addresses = check_slots(driver, "nm")
    assert model.entry("cuSum").lookup_pointers == (addresses["lookup_table"] + 8,)
    assert model.version is None


@pytest.mark.parametrize("name", ["auditor", "bundle"])
def test_arguments_results_and_errno_are_untouched(driver, name, way_for, program, tmp_path):
    way, command = way_for(name, driver), [program("odd_calls.c", driver, "-Wl,-z,now")]
    assert way.run(command).stderr == ""
    assert way.count(command, tmp_path)[1] == COUNTS


def test_slot_catches_a_call_that_passes_no_symbol_or_table(driver, way_for, program, tmp_path):
    command = [program("odd_calls.c", driver), "unrouted"]
    assert way_for("bundle", driver).count(command, tmp_path)[1] == {
        "cuUnroutedInit": 1,
        "cuInit": 1,
    }


@pytest.mark.parametrize("name", ["auditor", "bundle"])
def test_lookup_that_cannot_be_routed_is_reported(driver, name, way_for, program, tmp_path):
    done = way_for(name, driver).run([program("odd_calls.c", driver), "hidden"], tmp_path / "c")
    assert "cuHidden" in done.stderr
    assert "not seen" in done.stderr
    assert read_counts(tmp_path / "c") == {"cuGetProcAddress": 1}
