import fcntl
import functools
import hashlib
import os
from pathlib import Path

import pytest

import cupatch
from cupatch.installed import SAMPLE_DRIVER, installed_file
from tests.support import cases, contract, drivers
from tests.support.hooks import compile_hook
from tests.support.server import TRANSPORTS, Server
from tests.support.tools import compile_c
from tests.support.ways import WAYS, Way, run_natively

REAL_DRIVERS = ("460", "470", "535", "595")

# It also unbuffers C's streams, which would hide output that comes out of order.
os.environ.pop("PYTHONUNBUFFERED", None)


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        action="store_true",
        help="add tests/gpu, and use the system's driver as the real one",
    )


def pytest_ignore_collect(collection_path, config):
    return True if collection_path.name == "gpu" and not config.getoption("--gpu") else None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("slow"))
    items.sort(key=lambda item: bool(item.get_closest_marker("alone")))


def pytest_generate_tests(metafunc):
    if "real_driver" in metafunc.fixturenames:
        names = ["system"] if metafunc.config.getoption("--gpu") else REAL_DRIVERS
        metafunc.parametrize("real_driver", names, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip fails: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def download():
    @functools.cache
    def attempt(name):
        try:
            return drivers.fetch(name)
        except drivers.UnavailableError as error:
            return str(error)

    def download(name):
        if isinstance(result := attempt(name), str):
            pytest.skip(result)
        return result

    return download


@pytest.fixture
def real_driver(request, download):
    return download(request.param)


@pytest.fixture(scope="session")
def sample_driver():
    return Path(installed_file(SAMPLE_DRIVER))


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Makes a file for a key once, however many of pytest-xdist's workers ask for it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base

    def made_once(key, name, make):
        folder = base / f"made-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
        folder.mkdir(exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / name).exists():
                make(folder / name)
        return folder / name

    return made_once


@pytest.fixture(scope="session")
def program(made_once):
    def program(source, *flags, name="program"):
        return made_once((source, flags), name, lambda path: compile_c(path, source, *flags))

    return program


@pytest.fixture(scope="session")
def way_for(made_once):
    def way_for(name, driver):
        bundle = None
        if "bundle" in name:
            bundle = made_once(driver, "bundle", lambda path: cupatch.patch(driver, path))
        return Way(name, driver, bundle)

    return way_for


@pytest.fixture(params=WAYS)
def way(request, real_driver, way_for):
    return way_for(request.param, real_driver)


@pytest.fixture(params=["auditor", "bundle"])
def sample_way(request, sample_driver, way_for):
    return way_for(request.param, sample_driver)


@pytest.fixture(scope="session")
def linked(program, sample_driver):
    """A program that needs libcuda.so.1, whichever one it then finds."""
    return lambda source, *flags, **options: program(
        source, *flags, sample_driver, "-pthread", "-ldl", **options
    )


@pytest.fixture(scope="session")
def fake_driver(made_once):
    return made_once("test driver", "libcuda.so.1", cases.build_test_driver)


@pytest.fixture(scope="session")
def case(program):
    """The command that runs a case."""
    return lambda name: [program(*cases.SOURCES, *cases.cuda_flags()), cases.KERNELS, name]


@pytest.fixture(scope="session")
def contract_case(program):
    """The command that runs a case of the contract."""
    return lambda name: [contract.build(program), contract.KERNELS, name]


@pytest.fixture(scope="session")
def contract_output(made_once, contract_case, fake_driver):
    """What a case of the contract prints on the test driver."""

    def contract_output(name):
        def run(path):
            path.write_text(run_natively(fake_driver, contract_case(name), cwd=path.parent).stdout)

        output = made_once(("contract", name), "native", run).read_text()
        assert output.endswith("done\n")
        return output

    return contract_output


@pytest.fixture(scope="session", params=TRANSPORTS)
def server(request, fake_driver):
    """Shared between tests, so none may harm it."""
    with Server(request.param, fake_driver) as running:
        yield running


@pytest.fixture(scope="session")
def hook_library(made_once):
    def hook_library(source, *flags):
        return made_once((source, flags), "hook.so", lambda p: compile_hook(p, source, *flags))

    return hook_library


@pytest.fixture(scope="session")
def stated(program):
    """A program that prints the trace that it should give."""
    return program("taps/stated.c", *cases.cuda_flags(), "-Wno-deprecated-declarations")


@pytest.fixture
def on_fake_driver(fake_driver):
    return {"LD_LIBRARY_PATH": fake_driver.parent}
