import json
import re

import pytest

from tests.support import tools

DOCUMENTED = set(re.findall(r"`([a-z-]+)`", (tools.ROOT / "docs/doctor.md").read_text()))


class Findings(list):
    def __call__(self, name):
        (finding,) = (finding for finding in self if finding["id"] == name)
        return finding

    @property
    def problems(self):
        return {finding["id"]: finding["level"] for finding in self if finding["level"] != "ok"}


@pytest.fixture(scope="session")
def doctor():
    """Runs it, and checks what must hold for every report."""

    def doctor(*arguments, on=(), env=None):
        done = tools.run([*on, *tools.CUPATCH, "doctor", "--json", *arguments], env, status=None)
        assert done.stdout, done.stderr
        report = json.loads(done.stdout)
        findings = Findings(report["findings"])
        is_healthy = "error" not in findings.problems.values()
        assert (report["schema"], report["healthy"]) == (1, is_healthy)
        assert done.returncode == (0 if is_healthy else 1)
        for finding in findings:
            assert finding["id"] in DOCUMENTED
            assert bool(finding["remedy"]) == (finding["level"] != "ok")
        assert "CUPATCH_TOKEN" not in (env or {}) or env["CUPATCH_TOKEN"] not in done.stdout
        return findings

    return doctor


@pytest.fixture(scope="session")
def ailing_driver(made_once):
    return made_once(
        "ailing", "libcuda.so.1", lambda path: tools.compile_driver(path.parent, "ailing_driver.c")
    )
