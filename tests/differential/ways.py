"""Runs programs in each way, many to a process, and compares their output with the model's."""

import re
import subprocess
import tempfile
import zlib
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from tests.differential.steps import END, script_of
from tests.support import cases, drivers, tools
from tests.support.proxy import LINK_MESSAGE, Proxy
from tests.support.server import TRANSPORTS, Server
from tests.support.ssh import SshHost

WAYS = ("native", *TRANSPORTS, "recorded", "tcp-plain")
# These go through a proxy that cuts connections at seeded random bytes.
CUT_WAYS = ("tcp-cut", "tls-cut", "ssh-cut")
SOURCES = sorted((tools.PROGRAMS / "differential").glob("*.c"))
KERNELS = tools.PROGRAMS / "differential/kernels.h"
_REPLAY_SECONDS = 200


@dataclass(frozen=True)
class Difference:
    program: int
    subject: str
    expected: str
    found: str
    stops: bool = False
    """Nothing is known of the later programs."""

    @property
    def kind(self):
        """What a shorter program must keep, to count as the same failure."""
        first, second, *_ = self.subject.split()
        if first.isdigit() and second != "read":
            return second
        return "replay" if second == "replay" else "bytes"

    def __str__(self):
        return f"{self.subject}: expected `{self.expected}`, found `{self.found}`"


def is_replayed(way):
    return way == "recorded"


def compare(outputs, text, status):
    """The first difference of each program that was run."""
    *whole, rest = text.split(f"{END}\n")
    differences = []
    for number, (expected, found) in enumerate(zip(outputs, whole, strict=False)):
        pairs = zip_longest(expected, [*found.splitlines(), END], fillvalue=("the end", ""))
        for (subject, wanted), line in pairs:
            if wanted != line:
                differences.append(Difference(number, subject, wanted, line))
                break
    if len(whole) < len(outputs) or status or rest:
        found = " / ".join([*rest.splitlines()[-2:], f"status {status}"])
        number = min(len(whole), len(outputs) - 1)
        differences.append(Difference(number, "the process", END, found, stops=True))
    return differences


class Bench:
    """An interpreter with its module, a driver, and the cupatch under test with its servers."""

    def __init__(self, interpreter, module, driver, cupatch=tools.CUPATCH, ways=WAYS):
        self._command = [str(interpreter), str(module)]
        self._driver, self._cupatch, self.ways = Path(driver), cupatch, ways
        self._stack = ExitStack()
        self._variables, self._servers = {}, {}
        self.cuts = Counter()

    def __enter__(self):
        native = {"LD_LIBRARY_PATH": str(self._driver.parent)}
        # The test driver's GPU is a thread, whose writes would pass for the program's.
        is_test_driver = self._command[1] == str(KERNELS)
        compares = {"CUPATCH_COMPARE_ALL": "1"} if is_test_driver else {}
        self._variables = {"native": native, "recorded": native | compares}
        shim = tools.run([*self._cupatch, "path", "shim"]).stdout.strip()
        with ExitStack() as stack:
            for way in set(self.ways) - {"native", "recorded", "ssh-cut"}:
                server = Server(way.partition("-")[0], self._driver, cupatch=self._cupatch)
                self._servers[way] = stack.enter_context(server)
                self._variables[way] = server.variables() | {"LD_LIBRARY_PATH": shim}
                if way == "tcp-plain":
                    self._variables[way]["CUPATCH_SHORTCUTS"] = "none"
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def run(self, way, programs, outputs):
        """The differences in one process."""
        if way in CUT_WAYS:
            return self._run_with_cuts(way, programs, outputs)
        if not is_replayed(way):
            # A warning is a difference too, of the program that it comes in.
            done = self._interpret(self._variables[way], [], programs, subprocess.STDOUT)
            return compare(outputs, done.stdout, done.returncode)
        with tempfile.TemporaryDirectory(prefix="differential-") as folder:
            path = f"{folder}/recording"
            recorder = [*self._cupatch, "record", "-o", path, "--"]
            done = self._interpret(self._variables[way], recorder, programs, subprocess.DEVNULL)
            differences = compare(outputs, done.stdout, done.returncode)
            if any(each.stops for each in differences) or not (parting := self._replay(way, path)):
                return differences
            return [*(each for each in differences if each.program <= parting.program), parting]

    def _run_with_cuts(self, way, programs, outputs):
        seed = zlib.crc32("".join(script_of(programs)).encode())
        with ExitStack() as stack:
            if way == "ssh-cut":
                host = stack.enter_context(SshHost(drivers.fetch("openssh-9.2"), self._driver))
                # The first login copies the server.
                tools.run(host.command(["true"]), host.variables())
                proxy = stack.enter_context(Proxy(host.port, seed, 1 << 26, first_connections=1))
                host.configure(proxy.port)
                prefix, variables = host.command([]), host.variables()
            else:
                server = self._servers[way]
                proxy = stack.enter_context(Proxy(server.port, seed))
                url = server.url.replace(str(server.port), str(proxy.port))
                prefix, variables = [], self._variables[way] | {"CUPATCH_REMOTE": url}
            done = self._interpret(variables, prefix, programs, subprocess.PIPE)
        self.cuts[way] += proxy.cuts
        return compare(outputs, done.stdout + LINK_MESSAGE.sub("", done.stderr), done.returncode)

    def _interpret(self, variables, prefix, programs, stderr):
        """The interpreter's own alarm ends a program that hangs."""
        return subprocess.run(
            [*prefix, *self._command],
            env=tools.clean_environment() | variables,
            input="".join(f"{line}\n" for line in script_of(programs)),
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            errors="replace",
            check=False,
        )

    def _replay(self, way, path):
        command = [*self._cupatch, "replay", path]
        done = tools.run(command, self._variables[way], status=None, timeout=_REPLAY_SECONDS)
        if done.returncode == 0 and done.stdout.endswith("as recorded\n"):
            return None
        lines = (done.stdout + done.stderr).splitlines()
        verdict = next((line for line in lines if "first difference" in line), lines and lines[-1])
        call = re.search(r"call (\d+)", verdict or "")
        number = self._program_of(path, int(call[1])) if call else 0
        found = verdict or f"status {done.returncode}"
        return Difference(number, "the replay", "as recorded", found, stops=True)

    def _program_of(self, path, call):
        shown = tools.run([*self._cupatch, "show", "-n", path], status=None).stdout
        starts = re.findall(r"^\s*(\d+)\b.*\bcuDeviceGetCount\b", shown, re.M)
        return max(sum(int(start) <= call for start in starts) - 1, 0)


def interpreter_arguments():
    """For tools.compile_c."""
    return (*SOURCES, *cases.cuda_flags())


def compile_kernels(path):
    tools.run(["nvcc", "-x", "cu", "-arch=native", "-cubin", "-o", path, KERNELS])
    return path
