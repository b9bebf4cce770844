"""Runs the rewrite in a child process with limits.

LIEF reads parts of a file that the analysis has no need to check, trusts their sizes, and ignores
a failed write. Here it can neither crash nor exhaust the caller, and Python does the writing.
"""

from __future__ import annotations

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
_SECONDS = 120
_BASE_MEMORY_BYTES = 512 << 20
_MEMORY_BYTES_PER_FILE_BYTE = 12


def write_patched_copy(source: str, routes: list[Route], destination: Path) -> Layout:
    memory_limit = _BASE_MEMORY_BYTES + _MEMORY_BYTES_PER_FILE_BYTE * os.path.getsize(source)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "cupatch.patcher.rewrite"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
    ) as child:
        assert child.stdin and child.stdout
        deadline = threading.Timer(_SECONDS, child.kill)
        deadline.start()
        try:
            with suppress(BrokenPipeError), child.stdin:
                pickle.dump((source, routes, memory_limit), child.stdin)
            layout: Layout | None = None
            with suppress(EOFError, pickle.UnpicklingError):
                layout = pickle.load(child.stdout)
            with destination.open("xb") as file:
                shutil.copyfileobj(child.stdout, file, 1 << 20)
            if child.wait() == 0 and layout:
                _restore_empty_sections(source, destination)
                return layout
        finally:
            deadline.cancel()
            child.kill()
    raise DriverError(
        source,
        f"LIEF could not rewrite it within {_SECONDS} s and {memory_limit >> 20} MiB",
        "Check that the file is undamaged, or use `cupatch run`, which needs no copy.",
    )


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
