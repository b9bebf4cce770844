"""The auditor among other tools, and when it cannot do its job."""

import shutil
import subprocess
import sys

import pytest

from cupatch.audit.launcher import auditor_path
from tests.support import tools
from tests.support.tools import read_counts

ONE_CALL = {"cuDriverGetVersion": 1}


@pytest.fixture
def auditor(sample_driver, way_for):
    return way_for("auditor", sample_driver)


def test_otherwise_empty_environment(real_driver, program, tmp_path):
    variables = {"LD_AUDIT": auditor_path(), "CUPATCH_COUNTS": tmp_path / "c"}
    subprocess.run([program("opens.c", "-ldl"), real_driver], env=variables, check=True)
    assert read_counts(tmp_path / "c") == ONE_CALL


def test_programs_without_cuda_get_no_client(auditor, tmp_path):
    done = auditor.run(["cat", "/proc/self/maps"], tmp_path / "c")
    assert "libcupatch-audit" in done.stdout
    assert "libcupatch-client" not in done.stdout
    assert (done.stderr, list(tmp_path.iterdir())) == ("", [])


def test_other_libraries_with_cu_names_are_left_alone(auditor, program, tmp_path):
    library = program("odd_driver.c", "-shared", "-fPIC", name="libcufile.so")
    auditor.run([program("opens.c", "-ldl"), library], tmp_path / "c")
    assert list(tmp_path.iterdir()) == []


def test_driver_under_any_file_name(auditor, program, tmp_path):
    renamed = shutil.copy(auditor.driver, tmp_path / "anything.bin")
    assert auditor.count([program("opens.c", "-ldl"), renamed], tmp_path)[1] == ONE_CALL


@pytest.mark.parametrize("order", ["{ours}:{other}", "{other}:{ours}", "{ours}:{other}:{ours}"])
def test_beside_other_auditors(auditor, linked, program, order, tmp_path):
    other = program("other_auditor.c", "-shared", "-fPIC")
    variables = {"LD_AUDIT": order.format(ours=auditor_path(), other=other)}
    output, counts = auditor.count([linked("plain.c"), 3], tmp_path, env=variables)
    assert (output.count("wrapped"), counts) == (3, {"cuDriverGetVersion": 3})


@pytest.mark.parametrize(("name", "tls_bytes"), [("auditor", 8), ("bundle", 4096), ("run", 4096)])
def test_beside_a_preload(name, tls_bytes, sample_driver, way_for, linked, program, tmp_path):
    preload = program("preload.c", "-shared", "-fPIC", f"-DTLS_BYTES={tls_bytes}", "-ldl")
    way = way_for(name, sample_driver)
    output, counts = way.count([linked("plain.c")], tmp_path, env={"LD_PRELOAD": preload})
    assert (output, counts) == ("interposed 1\n11040\n", ONE_CALL)


def test_two_drivers_at_once_keep_their_own_answers(auditor, download, program, tmp_path):
    command = [program("opens.c", "-ldl"), "keep", download("535"), auditor.driver, download("535")]
    done = auditor.run(command, tmp_path / "c")
    assert done.stdout.split() == ["12020", "11040", "12020"]
    assert "both loaded" in done.stderr
    assert read_counts(tmp_path / "c") == {"cuDriverGetVersion": 3}


def test_too_many_drivers_is_reported(auditor, program, tmp_path):
    copies = [shutil.copy(auditor.driver, tmp_path / f"{n}.so") for n in range(5)]
    done = auditor.run([program("opens.c", "-ldl"), "keep", *copies])
    assert f"{copies[-1]} is not intercepted" in done.stderr


def test_driver_in_a_namespace_of_its_own(sample_way, program, tmp_path):
    command = [program("opens.c", "-ldl"), "keep", "apart", "libcuda.so.1"]
    assert sample_way.count(command, tmp_path)[1] == ONE_CALL


@pytest.mark.parametrize("client", [None, b"", b"\x7fELF" + b"\xff" * 100])
def test_missing_client_is_reported_and_the_program_runs(auditor, linked, client, tmp_path):
    lonely = shutil.copy(auditor_path(), tmp_path)
    if client is not None:
        (tmp_path / "libcupatch-client.so").write_bytes(client)
    done = auditor.run([linked("plain.c")], tmp_path / "c", env={"LD_AUDIT": lonely})
    assert done.stdout == "11040\n"
    assert "is not intercepted" in done.stderr
    assert not (tmp_path / "c").exists()


def test_auditor_gives_a_bundle_its_own_client(sample_driver, way_for):
    way = way_for("auditor-over-bundle", sample_driver)
    script = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(open('/proc/self/maps').read())"
    maps = way.run([sys.executable, "-c", script]).stdout
    assert f"{way.bundle}/libcuda.so.1" in maps
    assert f"{way.bundle}/libcupatch-client.so" not in maps


def test_chosen_driver_wins_over_rpath_and_absolute_paths(download, sample_driver, linked, program):
    chosen = ["run", "--driver", download("535"), "--"]
    by_rpath = linked("plain.c", f"-Wl,--disable-new-dtags,-rpath,{sample_driver.parent}")
    assert tools.cupatch(*chosen, by_rpath).stdout == "12020\n"
    opens = [program("opens.c", "-ldl"), sample_driver, "libcuda.so"]
    assert tools.cupatch(*chosen, *opens).stdout == "12020\n12020\n"
    apart = tools.cupatch(*chosen, program("opens.c", "-ldl"), "apart", sample_driver)
    assert "CUPATCH_DRIVER cannot change" in apart.stderr


def test_missing_chosen_driver_never_falls_back(auditor, program):
    command = [program("opens.c", "-ldl"), "libcuda.so.1"]
    done = auditor.run(command, env={"CUPATCH_DRIVER": "/no/such/driver"}, status=3)
    assert "cupatch: /no/such/driver" in done.stderr
