"""Interleaved measurement, and the table that reports it."""

from __future__ import annotations

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Setup:
    """One way to start a command."""

    variables: Mapping[str, str] = field(default_factory=dict)
    prefix: Sequence[str] = ()

    def environment(self) -> dict[str, str]:
        return {**os.environ, **self.variables}

    def output(self, *command: str) -> str:
        return subprocess.check_output([*self.prefix, *command], env=self.environment(), text=True)

    def wall_milliseconds(self, *command: str) -> float:
        start = time.perf_counter()
        self.output(*command)
        return (time.perf_counter() - start) * 1e3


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
    print(f"\n{title:44}{'median':>10}{'quartiles':>20}{'added':>10}{'ratio':>8}")
    baseline = statistics.median(next(iter(samples.values())))
    for name, values in samples.items():
        low, median, high = statistics.quantiles(values, method="inclusive")
        spread = f"{low:.2f} to {high:.2f}"
        difference = f"{median - baseline:+10.2f}{median / baseline:8.3f}"
        print(f"  {name:42}{median:10.2f}{spread:>20}{difference}", flush=True)
