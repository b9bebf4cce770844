"""Which file each process writes, and that no count is lost."""

import json
import os
import socket
import sys

import pytest

from tests.support import tools
from tests.support.tools import read_counts


def all_counts(folder):
    return sorted(read_counts(file)["cuDriverGetVersion"] for file in folder.glob("counts.json*"))


@pytest.mark.parametrize("leaving", ["exit", "_exit", "quick_exit", "exec"])
@pytest.mark.parametrize("linking", ["-Wl,-z,lazy", "-fno-plt"])
def test_forked_children_however_they_leave(sample_way, linked, leaving, linking, tmp_path):
    sample_way.count([linked("forks.c", linking), leaving], tmp_path)
    assert all_counts(tmp_path) == [11, 100, 101, 102, 103, 104, 105]


def test_first_process_to_call_takes_the_name(sample_way, linked, tmp_path):
    _, counts = sample_way.count([linked("forks.c"), "exit", "parent-last"], tmp_path)
    assert counts["cuDriverGetVersion"] >= 100
    assert all_counts(tmp_path) == [1, 100, 101, 102, 103, 104, 105]


def test_killed_process_leaves_a_file_that_says_so(sample_way, linked, tmp_path):
    pids, _ = sample_way.count([linked("forks.c"), "kill"], tmp_path)
    document = json.loads((tmp_path / f"counts.json.{pids.split()[0]}").read_text())
    assert (document["complete"], document["calls"]) == (False, {})


def test_python_workers(sample_way, tmp_path):
    script = """
import ctypes, multiprocessing
def work(calls):
    for _ in range(calls):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(ctypes.c_int()))
for calls in (2, 3, 4):
    worker = multiprocessing.get_context("fork").Process(target=work, args=(calls,))
    worker.start()
    worker.join()
"""
    sample_way.count([sys.executable, "-c", script], tmp_path)
    assert all_counts(tmp_path) == [2, 3, 4]


def test_children_of_a_script_in_turn_and_at_once(sample_way, linked, tmp_path):
    script = '"$0" 1; "$0" 2; for n in $(seq 3 40); do "$0" $n & done; wait; exec "$0" 41'
    _, counts = sample_way.count(["sh", "-c", script, linked("plain.c")], tmp_path)
    assert counts == {"cuDriverGetVersion": 1}
    assert all_counts(tmp_path) == list(range(1, 42))


def test_a_new_run_replaces_the_old_file(sample_way, linked, tmp_path):
    for calls in (100_000, 7, 8, 9):
        assert sample_way.count([linked("plain.c"), calls], tmp_path)[1] == {
            "cuDriverGetVersion": calls
        }
    assert os.listdir(tmp_path) == ["counts.json"]


def test_a_live_process_of_another_run_keeps_its_file(sample_way, linked, tmp_path):
    script = """
import ctypes, os, subprocess, sys
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(ctypes.c_int()))
os.closerange(3, 1000)
subprocess.run([sys.argv[1], "5"], env=os.environ | {"CUPATCH_RUN": "another"}, check=True)
"""
    _, counts = sample_way.count([sys.executable, "-c", script, linked("plain.c")], tmp_path)
    assert counts == {"cuDriverGetVersion": 1}
    assert all_counts(tmp_path) == [1, 5]


def test_no_call_no_file(sample_way, linked, tmp_path):
    sample_way.run([linked("plain.c"), 0], tmp_path / "counts.json")
    assert os.listdir(tmp_path) == []


def test_placeholders(sample_way, linked, tmp_path):
    sample_way.run([linked("plain.c")], tmp_path / "%h-%q{RANK}-%%-%p", env={"RANK": "7"})
    (file,) = tmp_path.iterdir()
    assert file.name == f"{socket.gethostname()}-7-%-{json.loads(file.read_text())['pid']}"


def test_relative_name_outlasts_a_change_of_directory(sample_driver, way_for, program, tmp_path):
    opens = program("opens.c", "-ldl")
    way_for("auditor", sample_driver).run([opens, "cd", "libcuda.so.1"], "a.json", cwd=tmp_path)
    way_for("bundle", sample_driver).run([opens, "libcuda.so.1", "cd"], "b.json", cwd=tmp_path)
    assert read_counts(tmp_path / "a.json") == read_counts(tmp_path / "b.json") != {}


def test_standard_error_as_the_file_is_appended_to(sample_way, linked, tmp_path):
    script = '(echo before >&2; "$0" 4) 2>"$1"'
    sample_way.run(["sh", "-c", script, linked("plain.c"), tmp_path / "log"], "/dev/stderr")
    before, document = (tmp_path / "log").read_text().split("\n", 1)
    assert (before, json.loads(document)["calls"]) == ("before", {"cuDriverGetVersion": 4})


@pytest.mark.parametrize(
    ("name", "cause"), [("/no/such/folder/counts", "No such file"), ("/dev/full", "No space")]
)
def test_unwritable_file_is_reported_and_the_program_runs(sample_way, linked, name, cause):
    done = sample_way.run([linked("plain.c"), 3], name)
    assert done.stdout == "11040\n"
    done.stdout = ""
    tools.assert_refused(done, name, cause)
