"""Interleaved measurement, and the table that reports it."""

from __future__ import annotations

import math
import os
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

HERE = Path(__file__).parent
CUPATCH = [sys.executable, "-m", "cupatch"]
_PATIENCE_SECONDS = 120
_PATIENCE_AT_EXIT_SECONDS = 20
# A child inherits its parent's peak memory, so a small process must start the command.
_USAGE = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL)
elapsed = time.perf_counter() - start
assert done.returncode == int(sys.argv[1])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(elapsed, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_kib: float


@dataclass(frozen=True)
class Setup:
    """One way to start a command."""

    variables: Mapping[str, str] = field(default_factory=dict)
    prefix: Sequence[str] = ()

    def adding(self, **variables: str) -> Setup:
        return Setup({**self.variables, **variables}, self.prefix)

    def environment(self) -> dict[str, str]:
        return {**os.environ, **self.variables}

    def output(self, *command: str) -> str:
        return subprocess.check_output([*self.prefix, *command], env=self.environment(), text=True)

    def usage(self, *command: object, status: int = 0) -> Usage:
        figures = self.output(sys.executable, "-c", _USAGE, *map(str, (status, *command)))
        return Usage(*map(float, figures.split()))

    def wall_milliseconds(self, *command: str) -> float:
        start = time.perf_counter()
        try:
            self.output(*command)
        except subprocess.CalledProcessError:
            return math.nan
        return (time.perf_counter() - start) * 1e3


class Resident(subprocess.Popen[str]):
    """A program that stays up between its turns, and answers each line with a number."""

    def __init__(self, setup: Setup, *command: str, stderr: IO[str] | None = None) -> None:
        pipe = subprocess.PIPE
        words, variables = [*setup.prefix, *command], setup.environment()
        super().__init__(words, env=variables, stdin=pipe, stdout=pipe, stderr=stderr, text=True)

    def __exit__(self, *exception: object) -> None:
        """A program that hangs as it ends must not hold up the rest."""
        try:
            self.communicate(timeout=_PATIENCE_AT_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
        super().__exit__(*exception)

    def tell(self, test: str) -> None:
        assert self.stdin
        # Not through the buffer, which would fail again on closing if the program has died.
        with suppress(BrokenPipeError):
            os.write(self.stdin.fileno(), f"{test}\n".encode())

    def answer(self) -> float:
        """NaN once the program has failed, or has hung."""
        assert self.stdout
        if not select.select([self.stdout], [], [], _PATIENCE_SECONDS)[0]:
            self.kill()
        return float(self.stdout.readline() or "nan")

    def ask(self, test: str) -> float:
        self.tell(test)
        return self.answer()


def ask_all(residents: Collection[Resident], test: str) -> None:
    for resident in residents:
        resident.tell(test)
    for resident in residents:
        resident.answer()


class Teams(ExitStack):
    """Processes differ more than turns do, so each way has several, which take its turns."""

    def __init__(self, setups: Mapping[str, Setup], size: int, *command: str) -> None:
        super().__init__()
        self.members = {
            name: [self.enter_context(Resident(setup, *command)) for _ in range(size)]
            for name, setup in setups.items()
        }

    def warm_up(self, test: str, *guests: Resident, turns: int = 3) -> None:
        """All at once, since a first turn loads the model."""
        residents = [*guests, *(member for team in self.members.values() for member in team)]
        for _ in range(turns):
            ask_all(residents, test)

    def compare(self, title: str, test: str, rounds: int) -> None:
        def next_turn(team: list[Resident]) -> float:
            team.append(team.pop(0))
            return team[0].ask(test)

        trials = {name: partial(next_turn, team) for name, team in self.members.items()}
        report(title, interleave(trials, rounds))


def interleave(trials: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Take turns, starting one further each round, so that drift falls on all alike."""
    names = list(trials)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(trials[name]())
    return samples


def report(title: str, samples: Mapping[str, list[float]]) -> None:
    """The first row is the baseline."""
    print(f"\n{title:44}{'median':>10}{'quartiles':>20}{'added':>10}{'ratio':>8}  turn by turn")
    first = next(iter(samples.values()))
    baseline = statistics.median(first)
    for name, values in samples.items():
        if any(map(math.isnan, values)):
            print(f"  {name:42}{'failed':>10}")
            continue
        low, median, high = statistics.quantiles(values, method="inclusive")
        spread = f"{low:.2f} to {high:.2f}"
        difference = f" {median - baseline:+9.2f} {median / baseline:7.3f}"
        paired = "" if values is first else _paired_ratio(values, first)
        print(f"  {name:42}{median:10.2f} {spread:>19}{difference}  {paired}".rstrip(), flush=True)
    for name, earlier in samples.items():
        way, label, _ = name.partition(", before")
        if label and way in samples:
            print(f"  {way} / {name}: {_paired_ratio(samples[way], earlier)}", flush=True)


def _paired_ratio(ours: list[float], theirs: list[float]) -> str:
    """Of turns in the same round, which share its drift: the median, and its 95% bounds."""
    if any(map(math.isnan, ours + theirs)) or 0 in theirs:
        return "unknown"
    ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
    outside = max(0, math.floor(len(ratios) / 2 - 0.98 * math.sqrt(len(ratios)) - 0.5))
    return f"{statistics.median(ratios):.3f} ({ratios[outside]:.3f} to {ratios[-1 - outside]:.3f})"


def compare_commands(title: str, commands: dict[str, list[str]], rounds: int = 5) -> None:
    peaks: dict[str, float] = {}

    def seconds(name: str, command: list[str]) -> float:
        usage = Setup().usage(*command)
        peaks[name] = max(peaks.get(name, 0), usage.peak_kib)
        return usage.seconds

    report(title, interleave({n: partial(seconds, n, c) for n, c in commands.items()}, rounds))
    print("  Peak memory:", ", ".join(f"{n} {kib * 1024e-6:.0f} MB" for n, kib in peaks.items()))
