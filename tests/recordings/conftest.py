import pytest

from tests.remote.test_client import script
from tests.support import cases, recordings


@pytest.fixture
def on_fake_driver(on_fake_driver):
    """Its GPU is a thread, whose writes to pinned memory would pass for the program's."""
    return on_fake_driver | {"CUPATCH_COMPARE_ALL": "1"}


@pytest.fixture(scope="session")
def recorded_program(program):
    return program("recorded.c", *cases.cuda_flags())


@pytest.fixture(scope="session")
def recording_of(recorded_program, fake_driver, made_once):
    def recording_of(*arguments, key=None):
        def make(path):
            variables = {"LD_LIBRARY_PATH": fake_driver.parent}
            recordings.record(path, [recorded_program, *arguments], variables, status=3)

        return made_once(("recording", arguments, key), "recording", make)

    return recording_of


@pytest.fixture(scope="session")
def recording(recording_of):
    return recording_of()


@pytest.fixture
def record_script(on_fake_driver, tmp_path):
    """`launch` takes a kernel's name and its arguments, and `allocate` a size."""
    prelude = """
module = open_context()
def allocate(size):
    address = c_uint64()
    cuda.cuMemAlloc_v2(byref(address), c_size_t(size))
    return address
def launch(name, *arguments, stream=None):
    kernel = c_void_p()
    cuda.cuModuleGetFunction(byref(kernel), module, name.encode())
    listed = (c_void_p * len(arguments))(*map(addressof, arguments))
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, listed, None)
"""

    def record_script(text, name="recording", **options):
        done = recordings.record(tmp_path / name, script(prelude + text), on_fake_driver, **options)
        return tmp_path / name, done

    return record_script
