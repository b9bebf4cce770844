"""`cupatch serve --memory-limit`. tests/gpu/test_limits.py runs the same checks on a GPU."""

import pytest

from tests.remote.test_client import script
from tests.remote.test_failures import assert_one_line
from tests.support import cases, limits, tools
from tests.support.server import Server

HOLD = """
open_context()
def allocate(mebibytes):
    return cuda.cuMemAlloc_v2(byref(c_uint64()), c_size_t(mebibytes << 20))
"""


@pytest.fixture(scope="module")
def bookkeeper(made_once):
    def build(path):
        include = f"-I{tools.cuda_folder()}/include"
        tools.compile_driver(path.parent, "limits/driver.c", include, "-Wl,-Bsymbolic")

    driver = made_once("bookkeeper", "libcuda.so.1", build)
    with Server("unix", driver, "--memory-limit", limits.LIMIT) as server:
        yield server


@pytest.mark.parametrize("name", limits.CHECKS)
def test_check(name, bookkeeper, program):
    assert bookkeeper.run([limits.build_client(program), name]).stdout == "ok\n"


def test_client_over_its_limit_is_told_once_while_its_neighbour_runs_on(fake_driver, case):
    with Server("tcp", fake_driver, "--memory-limit", "0.5GiB") as server:
        neighbour = server.start(case("counts_until_told"))
        assert neighbour.stdout.readline() == "ready\n"
        text = "print(*map(allocate, (300, 300, 300, 212, 1)), flush=True); input()"
        greedy = server.start(script(HOLD + text))
        assert greedy.stdout.readline() == "0 2 2 0 2\n"
        status = server.status()
        assert [client["memory_bytes"] for client in status["clients"]] == [512, 512 << 20]
        assert [client["refused_allocations"] for client in status["clients"]] == [0, 3]
        assert server.run(script(HOLD + "print(allocate(512))")).stdout == "0\n"
        assert neighbour.communicate("go\n") == ("read_int(device) = 2000\ndone\n", "")
        assert_one_line(greedy.communicate("\n")[1], "cuMemAlloc_v2 is refused")
        assert server.status()["totals"]["refused_allocations"] == 3


def test_programs_within_the_limit_give_the_native_output(fake_driver, case, on_fake_driver):
    with Server("unix", fake_driver, "--memory-limit", "4G") as server:
        for name in cases.names_in([tools.PROGRAMS / "cases/memory.c"]):
            done = server.run(case(name))
            assert (done.stdout, done.stderr) == (tools.run(case(name), on_fake_driver).stdout, "")
