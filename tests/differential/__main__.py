"""./dev differential: docs/differential.md describes it."""

import argparse
import shlex
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tqdm import tqdm

from tests.differential import campaign, ways
from tests.differential.generator import generate
from tests.differential.model import RULES, outputs_of
from tests.differential.steps import UnfixedError, programs_in, read_script, script_of
from tests.support import cases, drivers, tools

_ALL_WAYS = (*ways.WAYS, *ways.CUT_WAYS)
_LISTED_SEEDS = 12


def _seeds(text):
    first, _, last = text.partition("-")
    if not (seeds := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return seeds


def _positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _parse():
    parser = argparse.ArgumentParser(prog="./dev differential")
    add = parser.add_argument
    add("--seeds", type=_seeds, default="1-100", metavar="FIRST[-LAST]", help="default: 1-100")
    add("--gpu", action="store_true", help="use the system's driver, and not the test driver")
    add("--way", action="append", choices=_ALL_WAYS, help="default: all but those that are cut")
    add("--cupatch", type=shlex.split, metavar="COMMAND", help="the cupatch to test")
    add("--without", action="append", default=[], choices=RULES, metavar="STEP")
    add("--jobs", type=_positive, default=4, help="how many processes run programs at once")
    add("--batch", type=_positive, default=500, help="how many seeds share a process")
    add("--shrink", type=float, default=60, metavar="SECONDS", help="for each failure")
    add("--examples", type=int, default=1, help="how many failures of each kind are shrunk")
    add("--print", action="store_true", help="print the seeds' programs, and run nothing")
    add("--file", type=Path, help="run this script instead of seeds")
    add("--repeat", type=_positive, default=1, help="how often to run the file in its process")
    arguments = parser.parse_args()
    arguments.way = [way for way in _ALL_WAYS if way in (arguments.way or ways.WAYS)]
    return parser, arguments


def _bench(arguments, folder):
    interpreter = tools.compile_c(folder / "interpreter", *ways.interpreter_arguments())
    if arguments.gpu:
        module, driver = ways.compile_kernels(folder / "kernels.cubin"), drivers.fetch("system")
    else:
        module, driver = ways.KERNELS, folder / "driver/libcuda.so.1"
        cases.build_test_driver(driver)
    return ways.Bench(
        interpreter, module, driver, arguments.cupatch or tools.CUPATCH, arguments.way
    )


def _run_file(bench, script, repeat):
    has_failed = False
    for way in bench.ways:
        try:
            outputs = outputs_of(script, ways.is_replayed(way))
        except UnfixedError as error:
            print(f"{way}: not run. {error}.")
            continue
        differences = bench.run(way, programs_in(script) * repeat, outputs * repeat)
        print(f"{way}: {differences[0] if differences else 'as expected'}")
        has_failed |= bool(differences)
    return has_failed


def _run_seeds(bench, arguments):
    start = time.monotonic()
    found = campaign.search(
        bench,
        arguments.seeds,
        arguments.jobs,
        arguments.batch,
        arguments.without,
        partial(tqdm, unit="batch", leave=False),
    )
    for way in bench.ways:
        count = len({failure.seed for failure in found.failures if failure.way == way})
        cuts = f"{bench.cuts[way]} cuts, " if way in ways.CUT_WAYS else ""
        seeds, seconds = found.seeds_run[way], found.seconds[way]
        print(f"{way}: {seeds} seeds, {cuts}{count} failed ({seconds:.0f} s)")
    print(f"{time.monotonic() - start:.0f} s in all", flush=True)
    kinds = defaultdict(dict)
    for failure in sorted(found.failures, key=lambda failure: bench.ways.index(failure.way)):
        kinds[failure.difference.kind].setdefault(failure.seed, failure)
    for kind, failures in kinds.items():
        listed = [f"{seed} ({each.way})" for seed, each in failures.items()][:_LISTED_SEEDS]
        print(f"{len(failures)} differ in {kind}: {', '.join(listed)}", flush=True)
    examples = [f for kind in kinds.values() for f in [*kind.values()][: arguments.examples]]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for text in pool.map(lambda each: campaign.shrunk(bench, each, arguments.shrink), examples):
            print(f"\n{text}", flush=True)
    return bool(found.failures)


def main():
    parser, arguments = _parse()
    if arguments.print:
        replayable = all(map(ways.is_replayed, arguments.way))
        programs = [generate(seed, replayable, arguments.without)[0] for seed in arguments.seeds]
        print(*script_of(programs), sep="\n")
        return 0
    script = None
    if arguments.file:
        try:
            script = read_script(arguments.file.read_text())
            if not outputs_of(script):
                parser.error(f"{arguments.file} has no steps")
        except (OSError, ValueError, UnfixedError) as error:
            parser.error(f"{arguments.file}: {error}")
    with tempfile.TemporaryDirectory() as folder, _bench(arguments, Path(folder)) as bench:
        if script:
            return int(_run_file(bench, script, arguments.repeat))
        return int(_run_seeds(bench, arguments))


sys.exit(main())
