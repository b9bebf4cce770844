"""Compiles programs for aarch64, and runs them under qemu with the files of the aarch64 wheel."""

import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support import tools

WAYS = ("auditor", "bundle", "auditor-over-bundle")
LIBC = Path("/usr/aarch64-linux-gnu")


def compile_c(output, source, *flags):
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu.2.28"]
    options = ["-O2", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]
    tools.run([*compiler, *options, "-o", output, tools.PROGRAMS / source, *flags])


def emulated(command, env, qemu=("qemu-aarch64",), libc=LIBC):
    """The variables are the program's alone: qemu itself must not be audited."""
    settings = [word for name, value in env.items() for word in ("-E", f"{name}={value}")]
    return [*qemu, "-L", libc, *settings, *command]


@dataclass
class Way:
    """A way in, or with neither an auditor nor a bundle, the driver as it is."""

    folder: Path
    auditor: Path | None = None

    def run(self, command, env=None, machine=None, **options):
        variables = {"LD_LIBRARY_PATH": self.folder} | (env or {})
        if self.auditor:
            variables["LD_AUDIT"] = self.auditor
        return tools.run(emulated(command, variables, **machine or {}), **options)

    def count(self, command, folder, env=None, **options):
        """Run a command that must leave stderr empty. Returns its output and its counts."""
        counts = folder / "counts.json"
        done = self.run(command, {"CUPATCH_COUNTS": counts} | (env or {}), **options)
        assert done.stderr == "", done.stderr
        return done.stdout, tools.read_counts(counts)
