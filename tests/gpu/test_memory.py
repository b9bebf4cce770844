"""The shortcuts for pinned and managed memory keep a real driver's results."""

import pytest

from tests.gpu.test_contract import contract_case  # noqa: F401
from tests.remote.test_memory import TestShortcuts, logged  # noqa: F401
from tests.remote.test_mirror_sides import mirror_sides  # noqa: F401
from tests.support import tools


@pytest.fixture
def contract_output(contract_case, native_output, tmp_path, monkeypatch):  # noqa: F811
    """Some cases make files in the current folder."""
    monkeypatch.chdir(tmp_path)
    return lambda name: native_output(contract_case(name))


def test_wide_lines_give_the_same_bytes_and_conflicts(mirror_sides):  # noqa: F811
    """It needs no GPU, but a GPU's host mostly has AVX-512, and CI's machine may not."""
    if (said := tools.run([mirror_sides, "widths"]).stdout) == "no AVX-512\n":
        pytest.skip("this processor has no AVX-512")
    assert said == "the same\n"
