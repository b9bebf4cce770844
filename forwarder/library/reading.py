"""Opens files that may be traces or recordings."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from cupatch.errors import TraceError
from cupatch.forwarder.recording.format.framing import MAGIC as RECORDING_MAGIC
from cupatch.forwarder.recording.format.reader import Recording
from cupatch.forwarder.trace.calls import Call
from cupatch.forwarder.trace.files import opened, warn_incomplete
from cupatch.forwarder.trace.filters import Filter
from cupatch.forwarder.trace.reader import CallFile, TraceFile, merged_calls


def _open(path: str, keeps_spans: bool) -> CallFile:
    with opened(path) as file:
        is_recording = file.read(len(RECORDING_MAGIC)) == RECORDING_MAGIC
    return Recording(path) if is_recording else TraceFile(path, keeps_spans)


def open_traces(
    paths: Iterable[str | os.PathLike[str]], wanted: Filter, keeps_spans: bool = True
) -> list[CallFile]:
    """A file that is named twice is read once."""
    unique = {os.path.realpath(path): os.fspath(path) for path in paths}
    files = [_open(path, keeps_spans) for path in unique.values()]
    wanted.check(function for file in files for function in file.process.functions.values())
    if len({file.process.run for file in files}) > 1:
        warn_incomplete(files[0].process.path, "not all of these files are from its run")
    return files


def as_profiles(files: Iterable[CallFile]) -> list[TraceFile]:
    profiles = []
    for file in files:
        if not isinstance(file, TraceFile) or not file.process.is_profile:
            cause = "it is not a profile, and so has no GPU times or stacks"
            next_step = "Make one with `cupatch profile -o`; with a bundle, patch again first."
            raise TraceError(file.process.path, cause, next_step)
        profiles.append(file)
    return profiles


def open_profiles(paths: Iterable[str]) -> list[TraceFile]:
    """For a report."""
    return as_profiles(open_traces(paths, Filter(), keeps_spans=False))


def read_trace(
    *paths: str | os.PathLike[str], only: str | None = None, failed: bool = False
) -> Iterator[Call]:
    """The calls of one or more traces, in the order in which they began; or of a recording.

    `only` is a filter as for `-e trace=`, and `failed` is `-Z`. A damaged file raises `TraceError`,
    and one that is incomplete warns.
    """
    wanted = Filter([only] if only else [], failed)
    return merged_calls(open_traces(paths, wanted), wanted)
