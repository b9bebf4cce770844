"""The ways in, behind one interface."""

from dataclasses import dataclass
from pathlib import Path

from cupatch.audit.launcher import auditor_path
from tests.support.tools import CUPATCH, read_counts, run

WAYS = ("run", "auditor", "bundle", "auditor-over-bundle")


@dataclass
class Way:
    name: str
    driver: Path
    bundle: Path | None

    def run(self, command, counts=None, env=None, **options):
        folder = self.bundle if "bundle" in self.name else self.driver.parent
        variables = {"LD_LIBRARY_PATH": folder}
        if self.name == "run":
            command = [*CUPATCH, "run", *(["--counts", counts] if counts else []), "--", *command]
        elif counts:
            variables["CUPATCH_COUNTS"] = counts
        if "auditor" in self.name:
            variables["LD_AUDIT"] = auditor_path()
        return run(command, variables | (env or {}), **options)

    def count(self, command, folder, **options):
        """Run a command that must leave stderr empty. Returns its output and its counts."""
        done = self.run(command, folder / "counts.json", **options)
        assert done.stderr == ""
        return done.stdout, read_counts(folder / "counts.json")


def run_natively(driver, command, env=None, **options):
    return run(command, {"LD_LIBRARY_PATH": driver.parent} | (env or {}), **options)
