"""The whole path on each transport, with the test driver used directly as the oracle."""

import pytest

from tests.support import cases
from tests.support.ways import run_natively


@pytest.mark.parametrize("name", cases.names_in(cases.SOURCES))
def test_same_output_as_natively(name, server, case, fake_driver):
    expected = run_natively(fake_driver, case(name), timeout=30).stdout
    done = server.run(case(name), timeout=30)
    assert expected.endswith("done\n")
    assert (done.stdout, done.stderr) == (expected, "")
