import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

import cupatch
from cupatch.analysis.files import open_image
from cupatch.patcher.isolated import Rewriter
from cupatch.patcher.routes import plan_routes
from cupatch.patcher.verify import verify_copy
from tests.support import tools
from tests.support.ways import Way


def contents(folder):
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}


def test_same_input_gives_the_same_bytes(real_driver, way_for, tmp_path):
    source = Path(shutil.copy(real_driver, tmp_path / "renamed.so"))
    before = source.stat().st_mtime_ns, source.read_bytes()
    tools.cupatch("patch", "renamed.so", "-o", "b", cwd=tmp_path)
    assert contents(tmp_path / "b") == contents(way_for("bundle", real_driver).bundle)
    assert (source.stat().st_mtime_ns, source.read_bytes()) == before


def test_slots_and_lookup_pointers_leave_the_drivers_code(real_driver, way_for):
    model, bundle = cupatch.analyze(real_driver), way_for("bundle", real_driver).bundle
    with open_image(str(real_driver)) as old, open_image(str(bundle / "libcuda.so.1")) as new:
        words = [w for entry in model.entries for w in (entry.slot, *entry.lookup_pointers) if w]
        assert not any(old.is_code(new.pointers[word]) for word in words)
    manifest = json.loads((bundle / "manifest.json").read_text())
    assert manifest["schema"] == 1
    assert manifest["driver"] == {
        "version": model.version,
        "arch": "x86_64",
        "sha256": model.sha256,
    }
    assert manifest["routed"]["symbols"] == [entry.name for entry in model.entries]
    assert manifest["routed"]["slots"] == [entry.name for entry in model.entries if entry.slot]


def test_notes_and_bss_are_kept(real_driver, way_for):
    def described(library):
        text = tools.run(["readelf", "-SnW", library]).stdout
        return re.findall(r"\.bss +NOBITS +\w+|Build ID: \w+|description data: .*", text)

    copy = way_for("bundle", real_driver).bundle / "libcuda.so.1"
    assert described(copy) == described(real_driver) != []


def test_bundle_needs_only_glibc_2_28(sample_driver, tmp_path):
    client = cupatch.patch(sample_driver, tmp_path / "b") / "libcupatch-client.so"
    text = tools.run(["readelf", "-dVW", client]).stdout
    needed = set(re.findall(r"Shared library: \[(.*)\]", text))
    assert needed <= {"libc.so.6", "libpthread.so.0", "libdl.so.2", "ld-linux-x86-64.so.2"}
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", text))) <= 28


def test_bundle_moves_links_and_serves_any_user(sample_driver):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        tools.cupatch("patch", sample_driver, "-o", folder / "first", umask=0o077)
        bundle = (folder / "first").rename(folder / "moved bundle")
        for path in (bundle, *bundle.iterdir()):
            assert path.stat().st_mode & stat.S_IROTH
        program = tools.compile_c(folder / "plain", "plain.c", f"-L{bundle}", "-lcuda")
        bundle.chmod(0o555)
        nobody = {"user": 65534, "group": 65534} if os.getuid() == 0 else {}
        _, counts = Way("bundle", sample_driver, bundle).count([program, 3], folder, **nobody)
        assert counts == {"cuDriverGetVersion": 3}


def test_bundle_opened_by_absolute_or_unversioned_name(sample_driver, way_for, program, tmp_path):
    way, opens = way_for("bundle", sample_driver), program("opens.c", "-ldl")
    assert way.count([opens, "libcuda.so"], tmp_path)[1] == {"cuDriverGetVersion": 1}
    command = [opens, way.bundle / "libcuda.so.1"]
    assert way.count(command, tmp_path, env={"LD_LIBRARY_PATH": ""})[1] == {"cuDriverGetVersion": 1}


def test_earlier_bundle_and_empty_folder_are_replaced(sample_driver, download, tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "link").symlink_to("b")
    cupatch.patch(sample_driver, tmp_path / "b")
    cupatch.patch(download("470"), tmp_path / "link")
    assert json.loads((tmp_path / "b/manifest.json").read_text())["driver"]["version"].startswith(
        "470"
    )
    assert sorted(os.listdir(tmp_path)) == ["b", "link"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"notes.txt": "mine"}, "not an earlier bundle"),
        ({"libcuda.so.1": "a driver"}, "not an earlier bundle"),
        ({"manifest.json": '{"schema": 1}'}, "not an earlier bundle"),
        ({"manifest.json": "[" * 100_000}, "not an earlier bundle"),
        ({"manifest.json": '{"format": "cupatch-bundle"}', "notes.txt": ""}, "holds notes.txt"),
    ],
)
def test_other_folders_are_never_overwritten(sample_driver, tmp_path, files, cause):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    tools.assert_refused(tools.cupatch("patch", sample_driver, "-o", tmp_path, status=1), cause)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == files


def test_source_is_not_an_output(sample_driver, tmp_path):
    source = shutil.copy(sample_driver, tmp_path)
    tools.assert_refused(tools.cupatch("patch", source, "-o", source, status=1), "it is a file")
    assert Path(source).read_bytes() == sample_driver.read_bytes()


@pytest.mark.parametrize("part", ["code", "stub", "end"])
def test_check_finds_a_wrong_copy(sample_driver, tmp_path, part):
    model, copy = cupatch.analyze(sample_driver), tmp_path / "copy"
    with Rewriter() as rewriter:
        layout = rewriter.write(model.path, plan_routes(model), copy)
    verify_copy(model.path, copy, layout)
    data = bytearray(copy.read_bytes())
    if part == "end":
        del data[-100:]
    else:
        address = model.entry("cuInit").target if part == "code" else layout.code_address
        with open_image(str(copy)) as image:
            data[image.offset_of(address)] ^= 1
    copy.write_bytes(data)
    with pytest.raises(cupatch.CupatchError, match="failed its check"):
        verify_copy(model.path, copy, layout)
