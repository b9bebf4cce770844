"""The loops of steps.py on a remote GPU: their round trips and bytes, and the time of a step."""

from __future__ import annotations

import math
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks.call_log import listed, round_trips_in
from benchmarks.measure import HERE, Resident, Setup, interleave, report
from benchmarks.ways import Build, Ways


class Loop(NamedTuple):
    # How often a step waits for the GPU of its own accord.
    own_waits: float
    # The steps in a turn with no delay, and in one with it. A turn ends with a wait.
    near_turn: int
    far_turn: int
    # Its round trips at start-up in release 9e88634, of which a tenth is the target.
    released_start: float = math.nan
    # If so, it is timed on a second run, which finds NVRTC's cache filled.
    compiles_in_steps: bool = False


LOOPS = {
    "first": Loop(1, 1000, 10, 368),
    "loader": Loop(0.1, 10, 10, 2557),
    "ddp": Loop(2, 10, 2, 7447),
    "padded": Loop(1, 2, 1, 1834, compiles_in_steps=True),
    "jax": Loop(1, 100, 2, 5846),
    "cupy": Loop(1, 100, 5, 338),
    "numba": Loop(1, 50, 2),
    "triton": Loop(1, 200, 10),
    "geometric": Loop(1, 20, 2),
}
_START_STEPS = 5
# No fewer than a loop that compiles makes in all of its timed turns.
_COUNTED_STEPS = 10
_ROUNDS = 5
_USUAL_DELAY = 10.0
# The server's cache of modules is for slow networks only. To count, it is enough to claim one.
_CLAIMED_MEGABITS = "100"
# A copy to the host is awaited only if it waits natively too.
_WAITS = re.compile(r"Synchronize|^cuMemcpyDtoH")

_COUNTS_HEADING = """
A second run over tcp      Round trips in a step           At start-up         Modules, MB   All, MB
                                  made    target    made  waits target loaded  sent target      sent
""".rstrip()


def _command(loop: str) -> tuple[str, ...]:
    return sys.executable, str(HERE / "steps.py"), loop


class Run(NamedTuple):
    start_log: str
    steps_log: str
    stats: str
    has_failed: bool

    def megabytes(self, pattern: str) -> float:
        found = re.search(pattern, self.stats)
        return int(found[1]) / 1e6 if found else math.nan


class _Way(NamedTuple):
    program: Resident
    relay: Resident | None = None
    delay: float = 0


class Loops:
    def __init__(self, ways: Ways, names: Sequence[str]) -> None:
        self.ways = ways
        self.names = names or list(LOOPS)
        self._first_runs: dict[tuple[str, Build | None], Run] = {}

    def _caching(self, loop: str, setup: Setup) -> Setup:
        """A new cache for NVRTC, so that a run does not depend on what the user has run before."""
        return setup.adding(CUDA_CACHE_PATH=str(self.ways.folder / f"cache-{loop}"))

    def _run(self, loop: str, build: Build | None) -> Run:
        setup = self.ways.direct("tcp", build) if build else Setup()
        with tempfile.TemporaryDirectory() as folder:
            log, stats = Path(folder, "log"), Path(folder, "stats")
            log.touch()
            counting = {"CUPATCH_LOG": str(log), "CUPATCH_STATS": "1"}
            setup = self._caching(loop, setup).adding(
                CUPATCH_BANDWIDTH=_CLAIMED_MEGABITS, **counting
            )
            with (
                stats.open("w") as errors,
                Resident(setup, *_command(loop), stderr=errors) as program,
            ):
                program.ask(str(_START_STEPS))
                start = log.read_text()
                has_failed = math.isnan(program.ask(str(_COUNTED_STEPS)))
                steps = log.read_text()[len(start) :]
            return Run(start, steps, stats.read_text(), has_failed)

    def _side_by_side(
        self, jobs: Sequence[tuple[str, Build | None]]
    ) -> dict[tuple[str, Build | None], Run]:
        for build in self.ways.builds:
            self.ways.server("tcp", build)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return dict(zip(jobs, pool.map(lambda job: self._run(*job), jobs), strict=True))

    def _run_first(self, names: Sequence[str]) -> None:
        """Fills the server's cache of modules, and NVRTC's on each way that has one."""
        jobs = [(name, None) for name in self.names if LOOPS[name].compiles_in_steps]
        jobs += product(names, self.ways.builds)
        self._first_runs |= self._side_by_side([j for j in jobs if j not in self._first_runs])

    def counts(self) -> None:
        self._run_first(self.names)
        runs = self._side_by_side(list(product(self.names, self.ways.builds)))
        print(_COUNTS_HEADING)
        for (name, build), run in runs.items():
            print(f"  {name + build.label:30}{_counted(LOOPS[name], run)}")
        for (name, build), run in runs.items():
            print(f"\n{name}{build.label}")
            if run.has_failed:
                print(run.stats[-2000:])
                continue
            print(f"  A step: {listed(round_trips_in(run.steps_log), _COUNTED_STEPS)}")
            print(f"  Start-up: {listed(round_trips_in(run.start_log), most=12)}", flush=True)

    def steps(self) -> None:
        """The loops start side by side, since that takes far longer than their turns."""
        self._run_first([name for name in self.names if LOOPS[name].compiles_in_steps])
        with ExitStack() as stack:
            started = {name: self._start(name, stack) for name in self.names}
            for ways in started.values():
                for way in ways.values():
                    way.program.answer()
            for name, ways in started.items():
                self._time(name, ways)

    def _delays(self) -> Sequence[float]:
        return self.ways.delays() or [_USUAL_DELAY]

    def _start(self, name: str, stack: ExitStack) -> dict[str, _Way]:
        def start(setup: Setup) -> Resident:
            program = stack.enter_context(Resident(self._caching(name, setup), *_command(name)))
            program.tell(str(max(_START_STEPS, LOOPS[name].far_turn)))
            return program

        ways = {way: _Way(start(setup)) for way, setup in self.ways.near("unix").items()}
        for delay in self._delays():
            for way, (relay, setup) in self.ways.far(delay).items():
                # The delay begins after the start, which `counts` measures in far less time.
                relay.ask("0")
                ways[way] = _Way(start(setup), relay, delay)
        return ways

    def _time(self, name: str, ways: Mapping[str, _Way]) -> None:
        loop, delays = LOOPS[name], self._delays()
        for way in ways.values():
            if way.relay:
                way.relay.ask(str(way.delay))
        trials = {
            label: partial(way.program.ask, str(loop.far_turn if way.relay else loop.near_turn))
            for label, way in ways.items()
        }
        samples = interleave(trials, _ROUNDS)
        report(f"{name}, a step, ms", samples)
        native = statistics.median(samples["native"])
        targets = [f"{max(native * 1.1, native + 0.05):.2f} over unix"]
        targets += [
            f"{1.2 * (native + (loop.own_waits + 1) * ms):.2f} at +{ms:g} ms" for ms in delays
        ]
        print(f"  Targets: {', '.join(targets)}", flush=True)


def _counted(loop: Loop, run: Run) -> str:
    if run.has_failed:
        return f"{'failed':>6}"
    in_step = round_trips_in(run.steps_log).total() / _COUNTED_STEPS
    new_modules = run.steps_log.count("missed the cache") / _COUNTED_STEPS
    at_start = round_trips_in(run.start_log)
    waits = sum(count for function, count in at_start.items() if _WAITS.search(function))
    loaded = run.megabytes(r"modules had (\d+) bytes")
    sent = run.megabytes(r"modules had .* (\d+) were sent")
    all_sent = run.megabytes(r"it sent (\d+) bytes")
    return (
        f"{in_step:6.1f}{loop.own_waits + 1 + new_modules:10.1f}"
        f"{at_start.total():8}{waits:7}{waits + loop.released_start / 10:7.0f}"
        f"{loaded:7.1f}{sent:6.1f}{loaded / 20:7.1f}{all_sent:10.1f}"
    )
