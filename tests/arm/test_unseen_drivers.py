"""aarch64 drivers that are built unlike the real one, with exports that the headers do not know."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import cupatch
from cupatch.analysis.files import open_image
from tests.support import tools
from tests.test_bad_input import PROPERTY
from tests.test_unseen_drivers import COUNTS, check_slots

# Told of another level itself, Zig would first build its own run-time library again.
BUILDS = {
    "optimised": ["-Wl,-Bsymbolic"],
    "unoptimised": ["-Xclang", "-O0", "-Wl,-Bsymbolic"],
    "small": ["-Xclang", "-Os", "-Wl,-Bsymbolic,--hash-style=sysv"],
    "hardened": ["-mbranch-protection=standard", "-fstack-protector-all", "-Wl,-z,now"],
}


def build(arm_program, name):
    shared = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
    return arm_program("odd_driver.c", *shared, *BUILDS[name], name="libcuda.so.1")


@pytest.fixture(params=BUILDS)
def driver(request, arm_program):
    return build(arm_program, request.param)


def test_slots_are_those_of_the_source(driver):
    check_slots(driver, "aarch64-linux-gnu-nm")


@pytest.mark.parametrize("name", ["auditor", "bundle"])
def test_arguments_results_and_errno_are_untouched(
    driver, name, arm_way_for, arm_program, tmp_path
):
    way, command = arm_way_for(name, driver), [arm_program("odd_calls.c", driver)]
    assert way.run(command).stderr == ""
    assert way.count(command, tmp_path)[1] == COUNTS


def test_slot_catches_a_call_that_passes_no_symbol_or_table(
    driver, arm_way_for, arm_program, tmp_path
):
    command = [arm_program("odd_calls.c", driver), "unrouted"]
    counts = arm_way_for("bundle", driver).count(command, tmp_path)[1]
    assert counts == {"cuUnroutedInit": 1, "cuInit": 1}


def test_tracing_leaves_an_unknown_functions_arguments_alone(arm_way_for, arm_program, tmp_path):
    driver = build(arm_program, "hardened")
    variables = {"CUPATCH_TRACE": tmp_path / "trace"}
    arm_way_for("auditor", driver).run([arm_program("many_arguments.c", driver)], variables)
    assert [call.function for call in cupatch.read_trace(tmp_path / "trace")] == ["cuWeigh"]


def test_copy_keeps_its_bti_mark(arm_way_for, arm_program):
    """qemu enforces the mark, so the tests above show that the stubs are landing pads."""
    copy = arm_way_for("bundle", build(arm_program, "hardened")).folder / "libcuda.so.1"
    assert "AArch64 feature: BTI" in tools.run(["readelf", "-nW", copy]).stdout


# Unoptimised, the copy is made by memcpy, which the analysis does not follow.
@pytest.mark.parametrize("name", ["optimised", "hardened"])
def test_structures_that_are_passed_as_copies(arm_program, name):
    driver = arm_program("copying_driver.c", "-shared", "-fPIC", *BUILDS[name], name="libcuda.so.1")
    assert {entry.name: entry.shape == "direct" for entry in cupatch.analyze(driver).entries} == {
        "cuInit": False,
        "cuTakesStructureFirst": False,
        "cuChangesStructure": True,
        "cuSwapsStructures": True,
        "cuCopiesWord": True,
    }


@seed(2)
@settings(max_examples=300, **PROPERTY)
@given(words=st.lists(st.tuples(st.integers(0, 7), st.binary(min_size=4, max_size=4)), max_size=4))
def test_damaged_code_gives_a_real_slot_or_none(arm_files, tmp_path, words):
    source = arm_files / "sample/libcuda.so.1"
    entry, data = cupatch.analyze(source).entry("cuInit"), bytearray(source.read_bytes())
    with open_image(str(source)) as image:
        for index, word in words:
            position = image.offset_of(entry.address + 4 * index)
            data[position : position + 4] = word
        pointers = image.pointers
    (tmp_path / "damaged.so").write_bytes(data)
    damaged = cupatch.analyze(tmp_path / "damaged.so").entry("cuInit")
    assert damaged.target == pointers.get(damaged.slot)
    assert (damaged.shape == "direct") == (damaged.slot is None)
