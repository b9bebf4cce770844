import pytest

from tests.support import cases, tools
from tests.support.server import TRANSPORTS, Server


@pytest.fixture(scope="session")
def fake_driver(made_once):
    def build(path):
        include = f"-I{tools.cuda_folder()}/include"
        sources = sorted((tools.PROGRAMS / "test_driver").glob("*.c"))
        sources.remove(nvml := tools.PROGRAMS / "test_driver/nvml.c")
        tools.compile_c(path.with_name("libnvidia-ml.so.1"), nvml, include, "-shared", "-fPIC")
        tools.compile_driver(
            path.parent, *sources, include, "-Wl,-Bsymbolic", "-fno-strict-aliasing"
        )

    return made_once("test driver", "libcuda.so.1", build)


@pytest.fixture(scope="session")
def case(program):
    """The command that runs a case."""
    return lambda name: [program(*cases.SOURCES, *cases.cuda_flags()), cases.KERNELS, name]


@pytest.fixture(scope="session", params=TRANSPORTS)
def server(request, fake_driver):
    """Shared between tests, so none may harm it."""
    with Server(request.param, fake_driver) as running:
        yield running
