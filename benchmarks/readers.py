"""How fast recordings are made and read, and a profile is reported, on the test driver."""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.measure import CUPATCH, HERE, Setup, compare_commands, interleave, report
from tests.support import cases, tools
from tests.support.profiles import build_cupti

_COMMANDS = {
    "record": ["record"],
    "replay": ["replay"],
    "dry run": ["replay", "--dry-run"],
    "diff": ["diff"],
}
# The queries before each launch.
_MIXES = {"nine queries to a launch": 9, "launches alone": 0}
_LAUNCHES_IN_A_STEP = 100
_ROUNDS = 3
# A search reads from a pointer to its allocation's end. PyTorch's smallest have this size.
_SEARCHED_POOL_BYTES, _SEARCHED_STEPS = 2 << 20, 6


class _Build:
    """One cupatch, with recordings of its own making."""

    def __init__(self, command: Sequence[str], folder: Path, program: Path, steps: int) -> None:
        self._command, self._folder, self._program, self._steps = command, folder, program, steps
        self._setup = Setup({"LD_LIBRARY_PATH": str(program.parent)})
        self.peak_megabytes: dict[int, float] = {}
        self._queries = 0
        folder.mkdir()

    def _usage(self, *words: object, status: int = 0) -> tuple[float, float]:
        """Seconds of CPU time, and the peak memory in megabytes."""
        usage = self._setup.usage(*self._command, *words, status=status)
        return usage.cpu_seconds, usage.peak_kib / 1024

    def _record(self, name: str, *arguments: object) -> float:
        return self._usage("record", "-o", self._folder / name, "--", self._program, *arguments)[0]

    def record(self, queries: int) -> None:
        self._queries = queries
        for steps in (0, self._steps):
            for copy in "ab":
                self._record(f"{copy}{steps}", steps, queries)

    def _seconds(self, words: list[str], steps: int) -> float:
        if words == ["record"]:
            return self._record("timed", steps, self._queries)
        files = [self._folder / f"{copy}{steps}" for copy in ("ab" if words == ["diff"] else "a")]
        seconds, self.peak_megabytes[steps] = self._usage(*words, *files)
        return seconds

    def microseconds_a_call(self, words: list[str]) -> float:
        """Of CPU time, less that for a recording with no steps."""
        calls = self._steps * _LAUNCHES_IN_A_STEP * (1 + self._queries)
        return (self._seconds(words, self._steps) - self._seconds(words, 0)) / calls * 1e6

    def searches(self) -> dict[str, Callable[[], float]]:
        """Each gives a whole command's CPU time."""
        healthy, with_nan = self._folder / "healthy", self._folder / "with_nan"
        self._record(healthy.name, _SEARCHED_STEPS, 9, _SEARCHED_POOL_BYTES)
        self._record(with_nan.name, _SEARCHED_STEPS, 9, _SEARCHED_POOL_BYTES, "nan")

        def trial(*words: object, status: int = 0) -> Callable[[], float]:
            return lambda: self._usage(*words, status=status)[0]

        return {
            "replay": trial("replay", healthy),
            "replay --bounds exact": trial("replay", "--bounds=exact", healthy),
            "--find nan, with none": trial("replay", "--find=nan", healthy),
            "--find nan, made by the last launch": trial(
                "replay", "--find=nan", with_nan, status=1
            ),
            "--find unstable, with none": trial("replay", "--find=unstable", healthy),
            "diff --replay, with no difference": trial("diff", "--replay", healthy, healthy),
        }


def _build_program(folder: Path) -> Path:
    """With the test driver beside it."""
    folder.mkdir()
    driver, program = cases.build_test_driver(folder / "libcuda.so.1"), folder / "recorded"
    flags = ["-O2", "-g", f"-I{tools.cuda_folder()}/include"]
    subprocess.run(["gcc", *flags, "-o", program, HERE / "recorded.c", driver], check=True)
    return program


def measure_report(folder: Path) -> None:
    program = _build_program(folder := folder / "report")
    cupti, profile = folder / "libcupti.so.13", str(folder / "profile")
    build_cupti(cupti)
    variables = {"LD_LIBRARY_PATH": folder, "CUPATCH_CUPTI": cupti}
    for mix, queries in _MIXES.items():
        steps = 10_000_000 // (_LAUNCHES_IN_A_STEP * (1 + queries))
        words = "profile", "--all-calls", "-o", profile, "--", program, steps, queries
        tools.cupatch(*words, env=variables, timeout=None)
        commands = {
            "sha256sum": ["sha256sum", profile],
            "cupatch report": [*CUPATCH, "report", profile],
        }
        megabytes = Path(profile).stat().st_size / 1e6
        compare_commands(f"Ten million calls, {mix} ({megabytes:.0f} MB), s", commands, _ROUNDS)


def measure_readers(folder: Path, before: Sequence[str]) -> None:
    """`before` is another build's command, if there is one."""
    program = _build_program(folder := folder / "readers")
    # The faster build has the longer recording, so that start-up does not drown its figure.
    builds = {"this build": _Build(CUPATCH, folder / "now", program, 500)}
    if before:
        builds["before"] = _Build(before, folder / "before", program, 50)
    for mix, queries in _MIXES.items():
        for build in builds.values():
            build.record(queries)
        for name, words in _COMMANDS.items():
            trials = {key: partial(each.microseconds_a_call, words) for key, each in builds.items()}
            report(f"{name}, {mix} (µs a call)", interleave(trials, _ROUNDS))
            peaks = sorted(builds["this build"].peak_megabytes.items())
            if name != "record":
                print("  peak memory:", ", ".join(f"{mb:.0f} MB at {n} steps" for n, mb in peaks))
    title = f"searches of {_SEARCHED_STEPS * _LAUNCHES_IN_A_STEP} launches (CPU seconds)"
    report(title, interleave(builds["this build"].searches(), _ROUNDS))
