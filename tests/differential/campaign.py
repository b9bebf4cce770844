"""Runs many seeds in many ways, and turns each failure into a short script."""

import functools
import multiprocessing
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field

from tests.differential.generator import generate
from tests.differential.shrinker import Shrinker
from tests.differential.steps import script_of
from tests.differential.ways import Difference, is_replayed

# After so many processes of a batch have been cut short, its other seeds are given up.
_MAX_RESTARTS = 3


@dataclass
class Failure:
    way: str
    seed: int
    difference: Difference
    programs: list
    """Those of its process, of which its own is the last."""


@dataclass
class Findings:
    failures: list = field(default_factory=list)
    seeds_run: Counter = field(default_factory=Counter)
    seconds: Counter = field(default_factory=Counter)


def _run_batch(bench, way, seeds, generated):
    start, failures, left = time.monotonic(), [], list(zip(seeds, generated, strict=True))
    for _ in range(_MAX_RESTARTS):
        programs, outputs = ([pair[side] for _, pair in left] for side in (0, 1))
        differences = bench.run(way, programs, outputs)
        failures += [
            Failure(way, left[d.program][0], d, programs[: d.program + 1]) for d in differences
        ]
        left = left[differences[-1].program + 1 :] if differences and differences[-1].stops else []
        if not left:
            break
    return way, failures, len(seeds) - len(left), time.monotonic() - start


def search(bench, seeds, jobs, batch_size, without=(), progress=iter):
    batches = [seeds[start : start + batch_size] for start in range(0, len(seeds), batch_size)]
    findings, running = Findings(), []
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(mp_context=context) as makers, ThreadPoolExecutor(jobs) as runners:
        # The recorded way takes longest, so it starts first.
        for replayable in sorted({is_replayed(way) for way in bench.ways}, reverse=True):
            make = functools.partial(generate, replayable=replayable, without=without)
            for batch in batches:
                generated = list(makers.map(make, batch, chunksize=8))
                running += [
                    runners.submit(_run_batch, bench, way, batch, generated)
                    for way in bench.ways
                    if is_replayed(way) == replayable
                ]
        for way, failures, count, seconds in (each.result() for each in progress(running)):
            findings.failures += failures
            findings.seeds_run[way] += count
            findings.seconds[way] += seconds
    return findings


def shrunk(bench, failure, seconds):
    """A script, with comments, that can be saved and run again."""
    run = functools.partial(bench.run, failure.way)
    shrinker = Shrinker(run, is_replayed(failure.way), failure.difference.kind, seconds)
    title = f"# seed {failure.seed}, {failure.way}"
    # What earlier programs left in the process may be part of the cause.
    for programs in (failure.programs[-1:], failure.programs)[: len(failure.programs)]:
        if seconds and shrinker.reproduces(script_of(programs)):
            script = shrinker.shrink(script_of(programs))
            repeats = f", with --repeat {shrinker.repeats}" if shrinker.repeats > 1 else ""
            return "\n".join([title + repeats, f"# {shrinker.difference}", *script])
    title += "; it did not fail again" if seconds else ""
    return "\n".join([title, f"# {failure.difference}", *script_of(failure.programs[-1:])])
