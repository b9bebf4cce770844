"""Makes a folder appear whole or not at all."""

from __future__ import annotations

import ctypes
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """Yield a hidden folder that replaces `destination` if the block ends well."""
    new_parents = [parent for parent in destination.parents if not parent.exists()]
    staging = None
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".cupatch-", dir=destination.parent))
        yield staging
        _publish(staging, destination)
    finally:
        if staging:
            shutil.rmtree(staging, ignore_errors=True)
        for parent in new_parents:
            with suppress(OSError):
                parent.rmdir()


def _publish(staging: Path, destination: Path) -> None:
    for file in staging.iterdir():
        descriptor = os.open(file, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    staging.chmod(0o755)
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
