"""What local interception costs: for a call, at start-up, for a model, and to prepare."""

from __future__ import annotations

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import cupatch
from benchmarks.measure import CUPATCH, HERE, Setup, Teams, interleave, report
from cupatch.audit.launcher import auditor_path

_PROCESSES_PER_WAY = 5
# A child inherits its parent's peak memory, so a small process must start the command.
_TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Interception:
    def __init__(self, driver: Path, folder: Path) -> None:
        self.driver, self.folder = driver, folder
        (folder / "native").mkdir()
        (folder / "native/libcuda.so.1").symlink_to(driver)
        self.program = str(folder / "calls")
        compiler = ["gcc", "-O2", "-pthread", "-o", self.program]
        subprocess.run([*compiler, HERE / "calls.c", driver], check=True)

        def first_in_path(first: Path) -> dict[str, str]:
            rest = os.environ.get("LD_LIBRARY_PATH")
            return {"LD_LIBRARY_PATH": f"{first}:{rest}" if rest else str(first)}

        native = first_in_path(folder / "native")
        audited = native | {"LD_AUDIT": auditor_path()}
        bundled = first_in_path(cupatch.patch(driver, folder / "bundle"))
        counted = {"CUPATCH_COUNTS": str(folder / "counts.json")}
        self.setups = {
            "native": Setup(native),
            "auditor, no tap": Setup(audited),
            "auditor, counted": Setup(audited | counted),
            "bundle, no tap": Setup(bundled),
            "bundle, counted": Setup(bundled | counted),
        }

    def calls(self) -> None:
        def nanoseconds(setup: Setup, threads: int) -> float:
            return float(setup.output(self.program, str(threads)))

        for threads in (1, 8):
            trials = {name: partial(nanoseconds, s, threads) for name, s in self.setups.items()}
            report(f"A call, {threads} thread(s), ns", interleave(trials, 15))

    def startup(self) -> None:
        launched = Setup(self.setups["native"].variables, [*CUPATCH, "run", "--"])
        setups = self.setups | {"cupatch run (starts Python first)": launched}
        trials = {name: partial(s.wall_milliseconds, self.program) for name, s in setups.items()}
        report("Start, one call and exit, ms", interleave(trials, 30))

    def tools(self) -> None:
        peaks: dict[str, int] = {}

        def seconds(name: str, command: list[str]) -> float:
            elapsed, peak = Setup().output(sys.executable, "-c", _TIMER, *command).split()
            peaks[name] = max(peaks.get(name, 0), int(peak))
            return float(elapsed)

        driver, bundle = str(self.driver), str(self.folder / "timed")
        commands = {
            "objdump -d": ["objdump", "-d", driver],
            "cupatch analyze": [*CUPATCH, "analyze", driver],
            "cupatch patch": [*CUPATCH, "patch", driver, "-o", bundle],
        }
        trials = {name: partial(seconds, name, command) for name, command in commands.items()}
        report("Reading the driver, s", interleave(trials, 5))
        print(
            "  Peak memory:", ", ".join(f"{n} {kib * 1024e-6:.0f} MB" for n, kib in peaks.items())
        )

    def gpt2(self) -> None:
        # Cores differ by more than what is measured, so all take their turns on the same one.
        command = (sys.executable, str(HERE / "models.py"), "--one-core")
        setups = {name: setup for name, setup in self.setups.items() if "no tap" not in name}
        with Teams(setups, _PROCESSES_PER_WAY, *command) as teams:
            teams.warm_up("gpt2")
            teams.compare("GPT-2, a token, ms", "gpt2", 25 * _PROCESSES_PER_WAY)
