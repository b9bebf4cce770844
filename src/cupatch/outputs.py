"""Writes a result so that a failure loses nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from cupatch.errors import OutputError, os_cause


@contextmanager
def replacing(path: str | None, inputs: Iterable[str] = ()) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. None is standard output."""
    try:
        exists = path is not None and os.path.exists(path)
        if path and exists and any(os.path.samefile(path, other) for other in inputs):
            raise OutputError(path, "it is an input too", "Name another file for the output.")
        if path is None or (exists and not os.path.isfile(path)):
            with open(path or sys.stdout.fileno(), "wb", closefd=path is not None) as stream:
                yield stream
            return
        destination = os.path.realpath(path)
        partial = os.path.join(os.path.dirname(destination), f".cupatch-{os.urandom(6).hex()}")
        try:
            with open(partial, "xb") as file:
                yield file
            os.replace(partial, destination)
        finally:
            with suppress(OSError):
                os.unlink(partial)
    except OSError as error:
        next_step = "Choose a writable place with room."
        raise OutputError(path or "standard output", os_cause(error), next_step) from None
