"""What local interception costs: for a call, at start-up, for a model, and to prepare."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import cupatch
from benchmarks.measure import CUPATCH, HERE, Setup, Teams, compare_commands, interleave, report
from cupatch.audit.launcher import auditor_path
from cupatch.installed import INCLUDE_FOLDER, installed_file
from tests.support.server import Server
from tests.support.tools import cuda_folder

_PROCESSES_PER_WAY = 5


class Interception:
    def __init__(self, driver: Path, folder: Path, before: Sequence[str]) -> None:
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

        self.tapped = {
            "auditor, traced": Setup(audited | {"CUPATCH_TRACE": str(folder / "trace")}),
            "bundle, traced": Setup(bundled | {"CUPATCH_TRACE": str(folder / "trace")}),
            "auditor, empty hook": Setup(audited | self._empty_hook("cuDriverGetVersion")),
            "auditor, hook on another function": Setup(audited | self._empty_hook("cuInit")),
        }
        # Each way in of this build, with the other build's in its place.
        self.earlier: dict[str, dict[str, str]] = {}
        if before:
            earlier = Setup(prefix=before)
            earlier.output("patch", str(driver), "-o", str(folder / "earlier"))
            self.earlier["auditor"] = {"LD_AUDIT": earlier.output("path", "audit").strip()}
            self.earlier["bundle"] = first_in_path(folder / "earlier")

    def _beside_earlier(self, setups: dict[str, Setup]) -> dict[str, Setup]:
        both = {}
        for name, setup in setups.items():
            both[name] = setup
            if way_in := self.earlier.get(name.partition(",")[0]):
                both[f"{name}, before"] = Setup({**setup.variables, **way_in})
        return both

    def _empty_hook(self, function: str) -> dict[str, str]:
        library = self.folder / f"{function}.so"
        folders = (installed_file(INCLUDE_FOLDER), cuda_folder() / "include")
        flags = ["-O2", "-shared", "-fPIC", f"-DFUNCTION={function}", *(f"-I{f}" for f in folders)]
        subprocess.run(["gcc", *flags, "-o", library, HERE / "empty_hook.c"], check=True)
        return {"CUPATCH_HOOK": str(library)}

    def calls(self) -> None:
        def nanoseconds(setup: Setup, threads: int) -> float:
            return float(setup.output(self.program, str(threads)))

        for threads in (1, 8):
            setups = self._beside_earlier(self.setups | self.tapped)
            trials = {name: partial(nanoseconds, s, threads) for name, s in setups.items()}
            report(f"A call, {threads} thread(s), ns", interleave(trials, 15))

    def startup(self) -> None:
        launched = Setup(self.setups["native"].variables, [*CUPATCH, "run", "--"])
        setups = self._beside_earlier(self.setups) | {"cupatch run (starts Python first)": launched}
        trials = {name: partial(s.wall_milliseconds, self.program) for name, s in setups.items()}
        report("Start, one call and exit, ms", interleave(trials, 30))

    def summary(self) -> None:
        self.tapped["auditor, traced"].output(self.program, "5")
        trace = str(self.folder / "trace")
        commands = {
            "sha256sum": ["sha256sum", trace],
            "cupatch show -c": [*CUPATCH, "show", "-c", trace],
        }
        compare_commands(f"Ten million calls ({os.path.getsize(trace) / 1e6:.0f} MB), s", commands)

    def tools(self) -> None:
        driver, bundle = str(self.driver), str(self.folder / "timed")
        commands = {
            "objdump -d": ["objdump", "-d", driver],
            "cupatch analyze": [*CUPATCH, "analyze", driver],
            "cupatch patch": [*CUPATCH, "patch", driver, "-o", bundle],
        }
        compare_commands("Reading the driver, s", commands)

    def gpt2(self) -> None:
        command = (sys.executable, str(HERE / "models.py"), "--one-core")
        setups = {name: setup for name, setup in self.setups.items() if "no tap" not in name}
        setups["auditor, traced"] = self.tapped["auditor, traced"]
        with Teams(setups, _PROCESSES_PER_WAY, *command) as teams:
            teams.warm_up("gpt2")
            teams.compare("GPT-2, a token, ms", "gpt2", 12 * _PROCESSES_PER_WAY)

    def profile(self) -> None:
        native = self.setups["native"]
        cupti_alone = str(self.folder / "cupti_alone.so")
        flags = ["-O2", "-shared", "-fPIC", f"-I{HERE.parent}", "-o", cupti_alone]
        subprocess.run(["gcc", *flags, HERE / "cupti_alone.c"], check=True)

        def profiled(*options: str) -> Setup:
            return Setup(native.variables, [*CUPATCH, "profile", "--rows", "1", *options, "--"])

        # These lie within a few percent of each other, and so need many more turns.
        close = {
            "native": native,
            "CUPTI alone": native.adding(CUDA_INJECTION64_PATH=cupti_alone),
            "cupatch profile": profiled(),
        }
        command = (sys.executable, str(HERE / "models.py"), "--one-core")
        with Server("unix", self.driver) as server:
            others = {
                "native": native,
                "cupatch profile --all-calls": profiled("--all-calls"),
                "cupatch profile --native": profiled("--native"),
                "cupatch profile --remote unix:": profiled("--remote", server.url),
                "torch.profiler, with stacks": native.adding(TORCH_PROFILER="1"),
            }
            with (
                Teams(close, _PROCESSES_PER_WAY, *command) as many,
                Teams(others, 1, *command) as few,
            ):
                for test, title, turns in (
                    ("gpt2", "GPT-2, a token, ms", 16),
                    ("resnet", "ResNet-18, a step, ms", 5),
                ):
                    many.warm_up(test, *chain(*few.members.values()), turns=2)
                    # Long turns, so that each has its share of collecting the GPU's records.
                    many.compare(title, f"{test} 24", turns * _PROCESSES_PER_WAY)
                    few.compare(title, f"{test} 24", 5)

    def recording(self) -> None:
        native = self.setups["native"]
        recorder = [*CUPATCH, "record", "-o", str(self.folder / "recording.%p"), "--"]
        setups = {"native": native, "recorded": Setup(native.variables, recorder)}
        with Teams(setups, 2, sys.executable, str(HERE / "models.py")) as teams:
            for test, data in (
                ("resnet-one-batch", "one batch"),
                ("resnet", "new noise each step"),
            ):
                teams.warm_up(test)
                # Long turns, since the recorder's ring can hide three steps' data.
                teams.compare(f"ResNet-18, {data}, ms", f"{test} 24", 8)
        print(f"  A plain write of a batch, in the same folder: {self._batch_write():.2f} ms")

    def _batch_write(self) -> float:
        batch, count = os.urandom(32 * 3 * 224 * 224 * 4), 48
        start = time.perf_counter()
        with open(self.folder / "batches", "wb") as file:
            file.writelines([batch] * count)
        return (time.perf_counter() - start) * 1e3 / count
