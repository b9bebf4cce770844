"""The whole path on each transport, with the test driver used directly as the oracle."""

import pytest

from tests.support import cases, tools
from tests.support.ways import run_natively


@pytest.mark.parametrize("name", cases.names_in(cases.SOURCES))
def test_same_output_as_natively(name, server, case, fake_driver):
    expected = run_natively(fake_driver, case(name), timeout=30).stdout
    done = server.run(case(name), timeout=30)
    assert expected.endswith("done\n")
    assert (done.stdout, done.stderr) == (expected, "")


@pytest.mark.parametrize("server", ["tcp"], indirect=True)
@pytest.mark.parametrize("name", cases.names_in([tools.PROGRAMS / "cases/memory.c"]))
def test_without_the_kernels_help_in_finding_changed_pages(name, server, case, fake_driver):
    done = server.run(case(name), {"CUPATCH_COMPARE_ALL": "1"}, timeout=30)
    assert (done.stdout, done.stderr) == (run_natively(fake_driver, case(name)).stdout, "")


@pytest.mark.parametrize("connections", [1, 7])
@pytest.mark.parametrize("server", ["tcp", "tls"], indirect=True)
@pytest.mark.parametrize("name", cases.names_in([tools.PROGRAMS / "cases/large.c"]))
def test_with_any_number_of_connections(name, server, connections, case, fake_driver):
    done = server.run(case(name), {"CUPATCH_CONNECTIONS": connections}, timeout=60)
    assert (done.stdout, done.stderr) == (run_natively(fake_driver, case(name)).stdout, "")
