import fcntl
import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.support import cases, drivers, tools
from tests.support.server import Server

PROGRAMS = Path(__file__).parent / "programs"
LIBRARIES = ("cublas", "cublaslt", "nccl", "nvml")
LAPTOP = ["unshare", "--map-root-user", "--mount"] if os.getuid() else ["unshare", "--mount"]
RUNTIME_CASES = PROGRAMS / "runtime_cases.cu"
SECONDS = int(os.environ.get("CUPATCH_TEST_SECONDS", "200"))
# NCCL opens sockets of its own, even for one rank.
os.environ["NCCL_SOCKET_IFNAME"] = "lo"


@pytest.fixture(autouse=True)
def share_of_the_gpu(request, made_once):
    with made_once("the GPU", "users", Path.touch).open() as lock:
        is_alone = request.node.get_closest_marker("alone")
        fcntl.flock(lock, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        yield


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
        if name == "ranks":
            return [sys.executable, PROGRAMS / "ranks.py"]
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


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    running = {}

    def server_for(transport):
        if transport not in running:
            log = tmp_path_factory.mktemp("server") / "calls.log"
            running[transport] = (
                Server(transport, drivers.fetch("system"), env={"CUPATCH_LOG": log}),
                log,
            )
        return running[transport]

    yield server_for
    for server, _ in running.values():
        server.__exit__()


def show_log(path):
    lines = path.read_text().splitlines() if path.exists() else []
    failed = [line.split(" ", 3)[-1] for line in lines if re.search(r"refused|= (?!0$|600$)", line)]
    print(
        f"--- {path}: failures, then the end",
        *list(dict.fromkeys(failed))[-25:],
        *lines[-12:],
        sep="\n",
    )


@pytest.fixture
def remotely(servers, tmp_path):
    """Runs a command on a machine with no GPU. pytest shows both logs if the test fails."""

    def remotely(transport, command, env=None, **options):
        server, server_log = servers(transport)
        server_log.write_text("")
        launcher = [*LAPTOP, PROGRAMS / "laptop.sh", *tools.CUPATCH, "run", "--remote", server.url]
        variables = server.credentials | {"CUPATCH_LOG": tmp_path / "calls.log"} | (env or {})
        try:
            done = tools.run([*launcher, "--", *command], variables, timeout=SECONDS, **options)
            print(done.stderr[-2000:])
            return done
        finally:
            show_log(tmp_path / "calls.log")
            show_log(server_log)
            print(server.messages()[-200:])

    return remotely


def last_json(output):
    return json.loads(output.splitlines()[-1])
