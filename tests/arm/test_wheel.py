"""What `./dev wheel aarch64` builds."""

import re
import zipfile

import pytest

import cupatch
from cupatch.analysis.files import open_image
from cupatch.installed import CLIENT_NAME
from tests.support import tools

TAG = "py3-none-manylinux_2_28_aarch64"
OWN = {
    "bin/nvidia-smi",
    "cupatch-server",
    "cupatch-tunnel",
    "libcupatch-audit.so",
    "libcupatch-client.so",
    "libcupatch-nvtx.so",
    "libcupatch-replay.so",
    "libcupatch-tally.so",
    "sample/libcuda.so.1",
    "shim/libcuda.so",
    "shim/libcuda.so.1",
    "shim/libnvidia-ml.so",
    "shim/libnvidia-ml.so.1",
    "signal-witness",
}
FOR_OTHER_MACHINES = {
    "x86_64/cupatch-server",
    "x86_64/libcupatch-audit.so",
    "x86_64/libcupatch-client.so",
}
GLIBC = {"libc.so.6", "libdl.so.2", "libpthread.so.0"}
LOADERS = {"aarch64": "ld-linux-aarch64.so.1", "x86_64": "ld-linux-x86-64.so.2"}


def test_tag_and_contents(arm_wheel):
    assert arm_wheel.name == f"cupatch-{cupatch.__version__}-{TAG}.whl"
    metadata = f"cupatch-{cupatch.__version__}.dist-info/"
    with zipfile.ZipFile(arm_wheel) as archive:
        assert re.findall("Tag: (.*)", archive.read(f"{metadata}WHEEL").decode()) == [TAG]
        names = {name for name in archive.namelist() if not name.startswith(metadata)}
        assert archive.getinfo("cupatch/lib/cupatch-server").external_attr >> 16 & 0o111
    assert "cupatch/analysis/aarch64.py" in names
    assert {name.removeprefix("cupatch/") for name in names if not name.endswith(".py")} == {
        "analysis/page.html",
        "forwarder/api/api.h",
        "forwarder/trace/profile/page.html",
        "include/cupatch.h",
        "lib/api.json",
        "py.typed",
        *(f"lib/{name}" for name in OWN | FOR_OTHER_MACHINES),
    }


@pytest.mark.parametrize("name", sorted(OWN | FOR_OTHER_MACHINES))
def test_file_suits_its_machine_and_glibc_2_28(arm_files, name):
    with open_image(str(arm_files / name)) as image:
        assert image.architecture.name == ("aarch64" if name in OWN else "x86_64")
        assert set(image.tag_strings("DT_NEEDED")) <= {
            *GLIBC,
            CLIENT_NAME,
            LOADERS["aarch64" if name in OWN else "x86_64"],
        }
        assert (
            min(segment.alignment for segment in image.segments) >= image.architecture.largest_page
        )
    versions = re.findall(r"GLIBC_2\.(\d+)", tools.run(["readelf", "-VW", arm_files / name]).stdout)
    assert all(int(version) <= 28 for version in versions)


def test_bundle_that_is_made_here_has_the_wheels_client(arm_way_for, arm_driver, arm_files):
    bundle = arm_way_for("bundle", arm_driver).folder
    assert (bundle / CLIENT_NAME).read_bytes() == (arm_files / CLIENT_NAME).read_bytes()


def test_sample_driver(arm_files):
    entries = cupatch.analyze(arm_files / "sample/libcuda.so.1").entries
    assert [(entry.shape, len(entry.lookup_pointers)) for entry in entries] == [
        ("tail-jump", 1)
    ] * 5


def test_unknown_architecture():
    done = tools.run([tools.ROOT / "dev", "wheel", "sparc"], status=2)
    assert "x86_64|aarch64" in done.stderr
