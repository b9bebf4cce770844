"""aarch64 at one end and x86-64 at the other, with the test driver used directly as the oracle."""

import json
import sys

import pytest

from tests.support import arm, cases, tools
from tests.support.server import Server
from tests.support.ways import run_natively

# Emulated, the large ones are slow. One of them is enough to compare memory in bulk.
CASES = [
    *cases.names_in(source for source in cases.SOURCES if source.name != "large.c"),
    "kernel_and_host_share_every_word_of_a_large_buffer",
]
# `cupatch serve`, but the server that it becomes is another, with another driver.
SERVE_EMULATED = """
import json, os, sys
from cupatch.cli import main

command, own_driver, driver = json.loads(sys.argv.pop(1))
execv = os.execv
os.execv = lambda _, words: execv(
    command[0], [*command, *(word.replace(own_driver, driver) for word in words[1:])]
)
main()
"""


@pytest.fixture(scope="module")
def qemu(download):
    """qemu 7 would need tens of GiB to describe the addresses that either end reserves."""
    return [download("qemu-10") / "usr/bin/qemu-aarch64"]


@pytest.fixture(scope="module")
def arm_server(qemu, arm_files, arm_program, fake_driver):
    sources = [f for f in sorted((tools.PROGRAMS / "test_driver").glob("*.c")) if f.stem != "nvml"]
    flags = f"-I{tools.cuda_folder()}/include", "-fno-strict-aliasing", "-Wl,-Bsymbolic"
    driver = arm_program(*sources, *flags, "-shared", "-fPIC", name="libcuda.so.1")
    preload = arm_program("partial_reservations.c", "-shared", "-fPIC", name="preload.so")
    command = arm.emulated([arm_files / "cupatch-server"], {"LD_PRELOAD": preload}, qemu)
    swaps = json.dumps([command, fake_driver, driver], default=str)
    with Server(
        "tcp", fake_driver, cupatch=[sys.executable, "-c", SERVE_EMULATED, swaps]
    ) as server:
        yield server


@pytest.mark.parametrize("name", CASES)
def test_aarch64_server(name, arm_server, case, fake_driver):
    done = arm_server.run(case(name), timeout=60)
    assert (done.stdout, done.stderr) == (run_natively(fake_driver, case(name)).stdout, "")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("server", ["tcp"], indirect=True)
def test_aarch64_client(name, server, case, fake_driver, arm_linked, arm_files, qemu):
    command = [arm_linked(*cases.SOURCES), cases.KERNELS, name]
    variables = server.credentials | {"CUPATCH_REMOTE": server.url}
    done = arm.Way(arm_files / "shim").run(command, variables, {"qemu": qemu}, timeout=60)
    assert (done.stdout, done.stderr) == (run_natively(fake_driver, case(name)).stdout, "")
