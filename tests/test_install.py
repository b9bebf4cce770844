"""The README's uses, from installations outside the checkout."""

import shutil
import sys
import zipfile

import pytest

from tests.support import tools
from tests.support.server import Server


@pytest.fixture
def repository(tmp_path):
    """The working tree as a commit, so that uncommitted changes are tested too."""
    listing = tools.run(["git", "ls-files", "-coz", "--exclude-standard"], cwd=tools.ROOT).stdout
    copy = tmp_path / "repository"
    for name in filter(None, listing.split("\0")):
        if (tools.ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tools.ROOT / name, copy / name, follow_symlinks=False)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        tools.run(["git", *command], cwd=copy)
    return copy


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_main_uses(source, repository, download, linked, tmp_path):
    tools.run([sys.executable, "-m", "venv", tmp_path / "venv"])
    pip, command = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/cupatch"
    requirement = f"git+file://{repository}"
    if source == "wheel":
        tools.run([pip, "wheel", "--no-deps", "-w", tmp_path, repository], timeout=500)
        (requirement,) = tmp_path.glob("cupatch-*-py3-none-*.whl")
        assert not any(name.endswith("cuda.h") for name in zipfile.ZipFile(requirement).namelist())
    tools.run([pip, "install", requirement], timeout=500)
    shutil.rmtree(repository)

    def run(*words, **variables):
        return tools.run(words, variables, cwd=tmp_path).stdout

    driver = download("535")
    assert "cupatch saw each call once" in run(command, "demo")
    assert "589  tail-jump" in run(command, "analyze", driver)
    auditor = run(command, "path", "audit").strip()
    assert auditor.startswith(str(tmp_path / "venv"))
    run(linked("plain.c"), 3, LD_AUDIT=auditor, LD_LIBRARY_PATH=driver.parent, CUPATCH_COUNTS="a")
    run(command, "patch", "-o", "bundle", LD_LIBRARY_PATH=driver.parent)
    assert "593 functions" in run(command, "patch", download("535-arm64"), "-o", "arm")
    run(linked("plain.c"), 4, LD_LIBRARY_PATH="bundle", CUPATCH_COUNTS="b")
    assert tools.read_counts(tmp_path / "a") == {"cuDriverGetVersion": 3}
    assert tools.read_counts(tmp_path / "b") == {"cuDriverGetVersion": 4}
    with Server("tls", driver, cupatch=[command]) as server:
        remote = ["run", "--remote", server.url, "--", linked("plain.c")]
        assert run(command, *remote, **server.credentials) == "12020\n"
