"""Runs `probe.py`, so that a driver that crashes or hangs is only one more finding."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cupatch.doctor import probe
from cupatch.doctor.findings import Finding, error, ok
from cupatch.errors import OutputError, os_cause
from cupatch.patcher.bundle import read_document

_SECONDS = 120
# The other settings would run the user's hooks, or overwrite the user's outputs.
_KEPT = {f"CUPATCH_{n}" for n in ("TOKEN", "FINGERPRINT", "CA", "INSECURE", "CONNECTIONS")}


@dataclass(frozen=True)
class Outcome:
    report: probe.Report
    """Empty if the probe did not get to its end."""
    complaint: str
    """The last thing that it wrote to stderr, or else how it ended."""


def run_probe(task: str, library: str, variables: Mapping[str, str]) -> Outcome:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT or not name.startswith(("CUPATCH_", "LD_AUDIT", "LD_DEBUG"))
    }
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", probe.__file__, task, library],
            env=environment | dict(variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Outcome({}, f"it gave no answer in {_SECONDS} s")
    if done.returncode < 0:
        return Outcome({}, f"it crashed ({signal.strsignal(-done.returncode)})")
    last_line = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
    found = re.search(rb"^report=(.*)", done.stdout, re.MULTILINE)
    complaint = re.sub(r"^(cupatch|\w+Error): ", "", last_line)
    if not found:
        return Outcome({}, complaint or f"it ended with status {done.returncode}")
    return Outcome(json.loads(found[1]), complaint)


def examine_interception(
    subject: str, library: str, way: str, variables: Mapping[str, str]
) -> Finding:
    try:
        with tempfile.TemporaryDirectory(prefix="cupatch-doctor-") as folder:
            counts = Path(folder, "counts.json")
            pattern = str(counts).replace("%", "%%")
            outcome = run_probe("call", library, {**variables, "CUPATCH_COUNTS": pattern})
            seen = read_document(counts).get("calls", {}).get("cuDriverGetVersion", 0)
    except OSError as failure:
        next_step = "Set TMPDIR to a writable folder."
        raise OutputError("a temporary folder", os_cause(failure), next_step) from None
    made = outcome.report.get("calls")
    if seen == made:
        return ok("interception", subject, f"{way} saw {seen} of {made} calls", calls=made)
    message = f"{way} saw {seen} of {made} calls" if made else f"the calls failed under {way}"
    remedy = "Install cupatch again, or try the other way in: `cupatch run` or `cupatch patch`."
    return error("not-intercepted", subject, message, f"{outcome.complaint} {remedy}".strip())
