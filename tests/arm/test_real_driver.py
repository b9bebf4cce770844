"""Under qemu, each call to the real aarch64 driver is seen exactly once, by each route."""

import json
from collections import Counter

import pytest

import cupatch
from tests.support import arm, tools
from tests.taps.test_hooks import REST

# Zig refuses -fno-pic, but its clang does not.
NOT_PIC = "-Xclang -mrelocation-model -Xclang static -Xclang -pic-level -Xclang 0".split()
LINKINGS = {
    "lazy": ["-Wl,-z,lazy", "-fPIE", "-pie"],
    "now": ["-Wl,-z,now", "-fPIE", "-pie"],
    "no-plt": ["-fno-plt", "-fPIE", "-pie"],
    "no-pie": ["-Wl,-z,lazy", "-no-pie", *NOT_PIC],
}


@pytest.fixture(scope="session")
def exports(arm_driver):
    return [entry.name for entry in cupatch.analyze(arm_driver).entries]


@pytest.mark.parametrize("linking", LINKINGS)
def test_linked_calls(arm_way, arm_linked, linking, tmp_path):
    command = [arm_linked("plain.c", *LINKINGS[linking]), 1000]
    assert arm_way.count(command, tmp_path) == ("12020\n", {"cuDriverGetVersion": 1000})


@pytest.mark.parametrize("linking", ["lazy", "no-pie"])
def test_calls_through_pointers(arm_way, arm_linked, linking, tmp_path):
    lookups = ["cuGetProcAddress", "cuGetProcAddress_v2"]
    for route in ["address", "dlsym", "threads", *lookups, *(f"{name} itself" for name in lookups)]:
        command = [arm_linked("routes.c", *LINKINGS[linking]), *route.split()]
        output, counts = arm_way.count(command, tmp_path)
        assert counts == json.loads(output), route


def test_every_export(arm_way, arm_driver, arm_program, exports, tmp_path):
    command, names = [arm_program("each_export.c")], "\n".join(exports)
    expected = arm.Way(arm_driver.parent).run(command, input=names).stdout
    assert len(expected.splitlines()) == len(exports)
    assert arm_way.count(command, tmp_path, input=names) == (expected, dict.fromkeys(exports, 2))


def test_constructors_destructors_and_exit_handlers(arm_way, arm_linked, tmp_path):
    library = arm_linked("early_and_late.c", "-shared", "-fPIC", name="libearly.so")
    command = [arm_linked("plain.c", "-Wl,--no-as-needed", library), 10]
    assert arm_way.count(command, tmp_path)[1] == {"cuDriverGetVersion": 14}


@pytest.mark.parametrize("leaving", ["exit", "_exit"])
def test_after_fork(arm_way, arm_linked, leaving, tmp_path):
    pids, counts = arm_way.count([arm_linked("forks.c"), leaving], tmp_path)
    assert counts == {"cuDriverGetVersion": 11}
    for n, pid in enumerate(pids.split()):
        assert tools.read_counts(tmp_path / f"counts.json.{pid}") == {"cuDriverGetVersion": 100 + n}
    assert len(list(tmp_path.iterdir())) == 7


def test_driver_that_is_closed_and_opened_again(arm_way, arm_program, tmp_path):
    command = [arm_program("opens.c"), *["libcuda.so.1"] * 5, arm_way.folder / "libcuda.so.1"]
    assert arm_way.count(command, tmp_path)[1] == {"cuDriverGetVersion": 6}


@pytest.mark.parametrize("name", ["auditor", "bundle"])
def test_every_lookup_gives_the_native_answer(
    name, arm_driver, arm_way_for, arm_program, exports, made_once, tmp_path
):
    names = "\n".join(sorted({*exports, *(name.partition("_")[0] for name in exports)}))
    command = [arm_program("lookups.c")]

    def ask_natively(path):
        path.write_text(arm.Way(arm_driver.parent).run(command, input=names).stdout)

    expected = made_once(arm_driver, "lookups.txt", ask_natively).read_text()
    assert " cuLaunchKernel_ptsz\n" in expected
    output, _ = arm_way_for(name, arm_driver).count(command, tmp_path, input=names)
    assert output.splitlines() == expected.splitlines()


@pytest.mark.parametrize("glibc", ["system", "2.31"])
def test_pages_of_64_kib(arm_way, arm_linked, glibc, download, tmp_path):
    libc = arm.LIBC if glibc == "system" else download("glibc-2.31-arm64")
    machine = {"qemu": ["qemu-aarch64", "-p", 65536], "libc": libc}
    # The loader's first allocations fill out its own last page, which qemu 7 hides from system
    # calls. A long search path uses that page up.
    padding = {"LD_LIBRARY_PATH": f"{arm_way.folder}{':/' * 9000}"}
    command, trace = [arm_linked("routes.c"), "cuGetProcAddress"], tmp_path / "trace"
    variables = padding | {"LD_BIND_NOW": 1, "CUPATCH_TRACE": trace}
    output, counts = arm_way.count(command, tmp_path, variables, machine=machine)
    traced = Counter(call.function for call in cupatch.read_trace(trace))
    assert counts == traced == json.loads(output)


def test_old_glibc_that_corrupts_calls_under_an_auditor(
    arm_way_for, arm_driver, arm_linked, download, tmp_path
):
    command = [arm_linked("structure_result.c", "-Wl,-z,lazy")]
    machine = {"libc": download("glibc-2.31-arm64")}
    auditor, bundle = arm_way_for("auditor", arm_driver), arm_way_for("bundle", arm_driver)
    tools.assert_refused(auditor.run(command, machine=machine, status=125), "LD_BIND_NOW=1")
    expected = "intact\n", {"cuDriverGetVersion": 1}
    assert auditor.count(command, tmp_path, {"LD_BIND_NOW": 1}, machine=machine) == expected
    assert bundle.count(command, tmp_path, machine=machine) == expected


def test_variables_for_a_container_suit_an_old_glibc(arm_driver, arm_linked, download, tmp_path):
    bundle, spec = tmp_path / "bundle", tmp_path / "spec.json"
    tools.cupatch("patch", arm_driver, "-o", bundle, "--cdi", spec)
    (device,) = json.loads(spec.read_text())["devices"]
    variables = dict(variable.split("=", 1) for variable in device["containerEdits"]["env"])
    way = arm.Way(arm_driver.parent, bundle / "libcupatch-audit.so")
    command = [arm_linked("structure_result.c", "-Wl,-z,lazy")]
    machine = {"libc": download("glibc-2.31-arm64")}
    expected = "intact\n", {"cuDriverGetVersion": 1}
    assert way.count(command, tmp_path, variables, machine=machine) == expected


def test_trace(arm_way, arm_linked, tmp_path):
    command = [arm_linked("taps/stated.c", "-Wno-deprecated-declarations")]
    output, counts = arm_way.count(command, tmp_path, {"CUPATCH_TRACE": tmp_path / "trace"})
    assert tools.cupatch("show", tmp_path / "trace").stdout == output
    assert sum(counts.values()) == output.count("\n") > 0


def test_c_hook(arm_way, arm_linked, arm_program, arm_files):
    includes = f"-I{arm_files}/../include", f"-I{tools.cuda_folder()}/include"
    hook = arm_program("taps/first.c", *includes, '-DNAME="it"', "-shared", "-fPIC", name="hook.so")
    done = arm_way.run([arm_linked("taps/hooked.c")], {"CUPATCH_HOOK": hook})
    assert (done.stdout, done.stderr) == (f"it before, native\nit after\n0 1\n{REST}", "")
