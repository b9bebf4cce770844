"""The shortcuts `calls` and `handles` keep a real driver's results."""

import pytest

from tests.gpu.test_contract import TRANSPORTS, contract_case, expected  # noqa: F401
from tests.remote.test_predictions import CASES, NEIGHBOURS, ON


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("name", sorted({*CASES, *NEIGHBOURS}))
def test_same_output_as_natively(name, transport, expected, contract_case, remotely):  # noqa: F811
    done = remotely(transport, contract_case(name), ON)
    assert (done.stdout, done.stderr) == (expected, "")


@pytest.mark.parametrize("name", ["resnet", "gpt2", "graph", "sparse_threads", "cupy", "jax"])
def test_workload_with_no_shortcut(name, workload, native_output, remotely):
    done = remotely("tcp", workload(name), {"CUPATCH_SHORTCUTS": "none"})
    assert done.stdout == native_output(workload(name))
