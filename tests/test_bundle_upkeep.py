"""A bundle and its CDI spec over time: written again, left behind by an upgrade, or out of room."""

import json
import os
import shlex
import shutil
import stat

import pytest

import cupatch
from tests.support import tools
from tests.support.machines import (
    CLOSED,
    OPEN,
    after_mounting,
    empty_folder,
    install_driver,
    listing_leftovers,
    machine,
)


@pytest.fixture(scope="session")
def bundle(made_once, sample_driver):
    def make(path):
        cupatch.patch(install_driver(sample_driver, path.parent / "source", "535.54.03"), path)

    return made_once("bundle of a version", "bundle", make)


@pytest.mark.parametrize(
    ("module", "form"), [("535.261.03", CLOSED), ("580.65", OPEN), ("470.256.02", None)]
)
def test_stale_bundle_says_so_in_one_line(module, form, bundle, linked):
    done = tools.run([*machine(module, form), linked("plain.c"), 3], {"LD_LIBRARY_PATH": bundle})
    assert (done.stdout, done.stderr) == (
        "11040\n",
        f"cupatch: the bundle {bundle} is stale: it holds driver 535.54.03, and the kernel module "
        f"is {module}. Rebuild it with: cupatch patch -o '{bundle}'\n",
    )


@pytest.mark.parametrize(
    ("module", "form"), [("535.54.03", OPEN), ("535.54.03", None), (None, None)]
)
def test_current_bundle_says_nothing(module, form, bundle, linked):
    done = tools.run([*machine(module, form), linked("plain.c")], {"LD_LIBRARY_PATH": bundle})
    assert done.stderr == ""


def test_driver_without_a_version_is_never_called_stale(sample_driver, linked, tmp_path):
    bundle = cupatch.patch(install_driver(sample_driver, tmp_path, "1.1"), tmp_path / "b")
    on_jetson, variables = machine("540.4.0"), {"LD_LIBRARY_PATH": bundle}
    assert tools.run([*on_jetson, linked("plain.c")], variables).stderr == ""
    assert "stale" not in tools.run([*on_jetson, *tools.CUPATCH, "doctor"], variables).stdout


@pytest.mark.parametrize(("module", "is_stale"), [("470.256.02", False), ("580.65.06", True)])
def test_bundle_of_a_compat_library_may_be_newer_than_the_module(module, is_stale, bundle, linked):
    variables = {"LD_LIBRARY_PATH": f"{bundle}:{bundle.parent}/source"}
    assert (
        "stale" in tools.run([*machine(module), linked("plain.c")], variables).stderr
    ) == is_stale


def test_the_command_in_that_line_mends_it(sample_driver, linked, tmp_path):
    system, bundle = tmp_path / "system", tmp_path / "it's $a bundle"
    cupatch.patch(install_driver(sample_driver, system, "535.54.03"), bundle)
    install_driver(sample_driver, system, "580.65.06")
    program = [*machine("580.65.06"), linked("plain.c")]
    variables = {"LD_LIBRARY_PATH": f"{bundle}:{system}"}
    command = tools.run(program, variables).stderr.partition("Rebuild it with: ")[2]
    tools.cupatch(*shlex.split(command)[1:], env=variables)
    assert tools.run(program, variables).stderr == ""


def test_bundles_auditor_reads_todays_loader_cache(bundle, sample_driver, linked, tmp_path):
    install_driver(sample_driver, tmp_path, "535.104.05")
    auditor = ["env", f"LD_AUDIT={bundle}/libcupatch-audit.so", "LD_LIBRARY_PATH="]
    done = tools.run([*machine("535.54.03", cached=[tmp_path]), *auditor, linked("plain.c")])
    assert f"{tmp_path}/libcuda.so.535.104.05 is newer" in done.stderr


def test_patching_again_leaves_an_equal_bundle_in_place(sample_driver, tmp_path):
    bundle, spec = tmp_path / "bundle", tmp_path / "etc/cdi/cupatch.json"
    driver = install_driver(sample_driver, tmp_path / "system", "535.54.03")
    patch = ["patch", driver.resolve(), "-o", "bundle", "--cdi", "etc/cdi/cupatch.json"]
    tools.cupatch(*patch, cwd=tmp_path, umask=0o077)
    before = bundle.stat().st_ino, spec.read_bytes()
    tools.cupatch(*patch, cwd=tmp_path, umask=0o077)
    assert (bundle.stat().st_ino, spec.read_bytes()) == before
    assert spec.stat().st_mode & stat.S_IROTH
    assert sorted(os.listdir(tmp_path)) == ["bundle", "etc", "system"]
    variables = json.loads(spec.read_text())["devices"][0]["containerEdits"]["env"]
    assert f"CUPATCH_REBUILD=cupatch patch {driver} -o {bundle} --cdi {spec}" in variables


@pytest.mark.parametrize("damage", ["byte", "mode", "missing"])
def test_patching_again_mends_a_bundle(damage, sample_driver, tmp_path):
    auditor = cupatch.patch(sample_driver, tmp_path / "b") / "libcupatch-audit.so"
    before = auditor.read_bytes(), auditor.stat().st_mode
    if damage == "byte":
        auditor.write_bytes(b"!" + before[0][1:])
    elif damage == "mode":
        auditor.chmod(0o600)
    else:
        auditor.unlink()
    cupatch.patch(sample_driver, tmp_path / "b")
    assert (auditor.read_bytes(), auditor.stat().st_mode) == before


@pytest.mark.parametrize(
    ("output", "spec", "cause"),
    [
        ("b", "nvidia.json", "not an earlier spec"),
        ("b", "cupatch.txt", ".json or .yaml"),
        ("b", "b/cupatch.json", "in one another"),
        ("b", "nvidia.json/cupatch.json", "nvidia.json/cupatch.json: "),
        (os.fsdecode(b"\xff"), "cupatch.json", "not UTF-8"),
        ("nvidia.json", "new/cupatch.json", "it is a file"),
    ],
)
def test_refusal_writes_neither_bundle_nor_spec(output, spec, cause, sample_driver, tmp_path):
    (tmp_path / "nvidia.json").write_text(text := '{"kind": "nvidia.com/gpu"}')
    done = tools.cupatch(
        "patch", sample_driver, "-o", output, "--cdi", spec, cwd=tmp_path, status=1
    )
    tools.assert_refused(done, cause)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"nvidia.json": text}


def test_mount_point_is_refused(sample_driver, tmp_path):
    command = [*tools.CUPATCH, "patch", sample_driver, "-o", tmp_path]
    done = tools.run([*after_mounting(empty_folder(tmp_path)), *command], status=1)
    tools.assert_refused(done, "mount point", "a folder inside it")


@pytest.mark.parametrize(("full", "free_bytes"), [("bundles", 0), ("bundles", 200_000), ("cdi", 0)])
@pytest.mark.parametrize("earlier", [True, False])
def test_full_disk_loses_nothing_and_leaves_nothing(
    full, free_bytes, earlier, bundle, sample_driver, tmp_path
):
    """200 kB takes the small driver's copy, and runs out in the client's."""
    start, work = tmp_path / "start", tmp_path / "work"
    for folder in (start / "bundles", start / "cdi", work / "bundles", work / "cdi"):
        folder.mkdir(parents=True)
    if earlier:
        shutil.copytree(bundle, start / "bundles/new/b", symlinks=True)
        (start / "cdi/new").mkdir()
        (start / "cdi/new/c.json").write_text('{"kind": "cupatch.io/driver"}')
    small_disk = after_mounting(
        empty_folder(full, "size=16m"),
        "cp -a ../start/. .",
        f"cat /dev/zero >{full}/filler 2>/dev/null || truncate -s -{free_bytes} {full}/filler",
    )
    script = '"$@"; status=$?; diff -r -x filler ../start .; exit $status'
    patch = ["patch", sample_driver, "-o", "bundles/new/b", "--cdi", "cdi/new/c.json"]
    done = tools.run(
        [*small_disk, "sh", "-c", script, "-", *listing_leftovers(), *tools.CUPATCH, *patch],
        cwd=work,
        status=1,
    )
    tools.assert_refused(done, f"cupatch: {full}/new/", "no space left on device")
