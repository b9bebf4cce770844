"""An aarch64 client of an x86-64 server, with the test driver used directly as the oracle."""

import pytest

from tests.support import arm, cases
from tests.support.ways import run_natively


@pytest.mark.parametrize("name", cases.names_in(cases.SOURCES))
@pytest.mark.parametrize("server", ["tcp"], indirect=True)
def test_same_output_as_natively(name, server, case, fake_driver, arm_linked, arm_files, download):
    # qemu 7 would need tens of GiB to describe the addresses that a client reserves.
    machine = {"qemu": [download("qemu-10") / "usr/bin/qemu-aarch64"]}
    command = [arm_linked(*cases.SOURCES), cases.KERNELS, name]
    variables = server.credentials | {"CUPATCH_REMOTE": server.url}
    done = arm.Way(arm_files / "shim").run(command, variables, machine, timeout=60)
    assert (done.stdout, done.stderr) == (run_natively(fake_driver, case(name)).stdout, "")
