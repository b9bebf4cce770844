"""Runs the rewrite in a child process with limits.

LIEF reads parts of a file that the analysis has no need to check, trusts their sizes, and ignores
a failed write. Here it can neither crash nor exhaust the caller, and Python does the writing.
"""

from __future__ import annotations

import fcntl
import os
import pickle
import shutil
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from cupatch.analysis.files import open_image
from cupatch.errors import DriverError
from cupatch.patcher.routes import Layout, Route

_SECTION_ADDRESS_FIELD = 16
_PIECE_BYTES = 1 << 20
_SECONDS = 120
_BASE_MEMORY_BYTES = 512 << 20
_MEMORY_BYTES_PER_FILE_BYTE = 12


class Rewriter:
    """Starts at once, so that LIEF loads while the caller analyses the driver. Used once."""

    def __init__(self) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "cupatch.patcher.rewrite"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._deadline = threading.Timer(_SECONDS, self._child.kill)

    def __enter__(self) -> Rewriter:
        return self

    def __exit__(self, *_: object) -> None:
        self._deadline.cancel()
        with self._child:
            self._child.kill()

    def write(self, source: str, routes: list[Route], destination: Path) -> Layout:
        memory_limit = _BASE_MEMORY_BYTES + _MEMORY_BYTES_PER_FILE_BYTE * os.path.getsize(source)
        with open_image(source) as image:
            architecture = image.architecture
        child = self._child
        assert child.stdin and child.stdout
        self._deadline.start()
        with suppress(OSError):
            fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, _PIECE_BYTES)
        with suppress(BrokenPipeError), child.stdin:
            pickle.dump((source, architecture, routes, memory_limit), child.stdin)
        layout: Layout | None = None
        with suppress(EOFError, pickle.UnpicklingError):
            layout = pickle.load(child.stdout)
        with destination.open("xb") as file:
            shutil.copyfileobj(child.stdout, file, _PIECE_BYTES)
        if child.wait() != 0 or not layout:
            raise DriverError(
                source,
                f"LIEF could not rewrite it within {_SECONDS} s and {memory_limit >> 20} MiB",
                "Check that the file is undamaged, or use `cupatch run`, which needs no copy.",
            )
        _restore_empty_sections(source, destination)
        return layout


def _restore_empty_sections(source: str, copy: Path) -> None:
    """LIEF 1.0 gives .bss a wrong address in its header, which misleads debuggers."""
    with open_image(source) as original, copy.open("r+b") as file:
        before = list(original.sections())
        # A copy that cannot be read is reported by the check that follows.
        with suppress(DriverError), open_image(str(copy)) as patched:
            for old, new in zip(before, patched.sections(), strict=False):
                if old.kind == new.kind == "SHT_NOBITS":
                    file.seek(new.header_offset + _SECTION_ADDRESS_FIELD)
                    file.write(struct.pack("<QQ", old.addresses.start, old.offset))
