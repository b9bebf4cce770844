import json
import os
import sys
from pathlib import Path

import pytest

from tests.support import cases, tools

PROGRAMS = Path(__file__).parent / "programs"
LIBRARIES = ("cublas", "cublaslt", "nccl", "nvml")
LAPTOP = ["unshare", "--map-root-user", "--mount"] if os.getuid() else ["unshare", "--mount"]
RUNTIME_CASES = PROGRAMS / "runtime_cases.cu"
# NCCL opens sockets of its own, even for one rank.
os.environ["NCCL_SOCKET_IFNAME"] = "lo"


@pytest.fixture(scope="session")
def cuda_program(made_once):
    def cuda_program(source, *flags):
        def build(path):
            tools.run(["nvcc", "-std=c++17", "-arch=native", "-o", path, PROGRAMS / source, *flags])

        return made_once((source, flags), "program", build)

    return cuda_program


@pytest.fixture(scope="session")
def workload(cuda_program):
    """The command for a workload's name."""

    def workload(name):
        if name == "static-cudart":
            return [cuda_program("vector.cu")]
        script = "libraries.py" if name in LIBRARIES else "workloads.py"
        return [sys.executable, PROGRAMS / script, name]

    return workload


@pytest.fixture(scope="session")
def native_output(made_once):
    def native_output(command):
        return made_once(
            command, "native", lambda path: path.write_text(tools.run(command).stdout)
        ).read_text()

    return native_output


@pytest.fixture(scope="session")
def case(program, cuda_program, made_once):
    def compile_kernels(path):
        tools.run(["nvcc", "-x", "cu", "-ptx", "-o", path, cases.KERNELS])

    def case(name, *flags):
        if name in cases.names_in([RUNTIME_CASES]):
            return [cuda_program(RUNTIME_CASES.name, "-lcuda", *flags), name]
        kernels = made_once("kernels", "kernels.ptx", compile_kernels)
        return [program(*cases.SOURCES, *cases.cuda_flags()), kernels, name]

    return case


def last_json(output):
    return json.loads(output.splitlines()[-1])
