"""What cuda.h promises holds remotely, with the test driver used directly as the oracle."""

import pytest

from tests.support import contract


@pytest.mark.parametrize(
    ("server", "shortcuts"), [("unix", "all"), ("tcp", "all"), ("tcp", "none")], indirect=["server"]
)
@pytest.mark.parametrize("name", [name for name in contract.CARRIED if name in contract.EXACT])
def test_same_output_as_natively(name, server, shortcuts, contract_case, contract_output, tmp_path):
    done = server.run(contract_case(name), {"CUPATCH_SHORTCUTS": shortcuts}, cwd=tmp_path)
    assert (done.stdout, done.stderr) == (contract_output(name), "")
