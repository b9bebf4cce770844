"""Makes a folder appear whole or not at all."""

from __future__ import annotations

import ctypes
import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def parent_folders(destination: Path) -> Iterator[None]:
    """Make them for the block, and remove those again that it leaves empty."""
    new_parents = [parent for parent in destination.parents if not parent.exists()]
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for parent in new_parents:
            with suppress(OSError):
                parent.rmdir()


@contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """Yield a hidden folder that replaces `destination` if the block ends well."""
    with parent_folders(destination):
        staging = Path(tempfile.mkdtemp(prefix=".cupatch-", dir=destination.parent))
        try:
            yield staging
            staging.chmod(0o755)
            # A container that has mounted the folder would be left with an empty one.
            if not _is_same(staging, destination):
                _publish(staging, destination)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _is_same(new: Path, old: Path) -> bool:
    try:
        if new.lstat().st_mode != old.lstat().st_mode:
            return False
        if new.is_symlink():
            return new.readlink() == old.readlink()
        if new.is_file():
            return filecmp.cmp(new, old, shallow=False)
        names = {*os.listdir(new), *os.listdir(old)}
    except OSError:
        return False
    return all(_is_same(new / name, old / name) for name in names)


def _publish(staging: Path, destination: Path) -> None:
    for file in staging.iterdir():
        descriptor = os.open(file, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    if not destination.exists() or not any(destination.iterdir()):
        staging.rename(destination)
    elif not _exchange(staging, destination):
        # NFS cannot exchange, so there the name is missing for a moment.
        earlier = staging.with_name(f"{staging.name}-earlier")
        destination.rename(earlier)
        try:
            staging.rename(destination)
        except OSError:
            earlier.rename(destination)
            raise
        shutil.rmtree(earlier, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    renameat2 = ctypes.CDLL(None).renameat2
    return bool(renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)
