import pytest

import cupatch
from cupatch.forwarder.api import description


@pytest.fixture(scope="session")
def functions():
    return {function.name: function for function in description.describe(["gcc"])}


def test_every_described_function_is_in_the_driver_of_that_release(functions, download):
    exports = {entry.name for entry in cupatch.analyze(download("595")).entries}
    assert len(functions) > 650
    assert set(functions) <= exports


def test_a_function_with_no_class_is_an_error(monkeypatch):
    monkeypatch.setattr(description, "category_of", lambda name: None)
    with pytest.raises(description.DescriptionError, match="has no class"):
        description.describe(["gcc"])


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("cuLaunchKernel_ptsz", "launch"),
        ("cuGraphLaunch", "launch"),
        ("cuMemAlloc_v2", "memory"),
        ("cuMemcpyHtoD_v2_ptds", "copy"),
        ("cuCtxSynchronize_v2", "sync"),
        ("cuGraphicsMapResources", "interop"),
    ],
)
def test_classes(functions, name, category):
    assert functions[name].category == category


def test_handles_pointers_and_callbacks_are_told_apart(functions):
    stream, callback, user_data = functions["cuLaunchHostFunc"].prototype.parameters
    assert (stream.pointee, stream.is_callback) == (None, False)
    assert callback.is_callback
    assert user_data.pointee.name == "void"
    config = functions["cuLaunchKernelEx"].prototype.parameters[0].pointee
    assert (config.name, config.const, config.holds_pointers) == ("CUlaunchConfig", True, True)
