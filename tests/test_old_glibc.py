"""The auditor under a loader from before libdl and libpthread became part of libc."""

import sys

from cupatch.audit.launcher import auditor_path
from tests.support import tools


def test_auditor_counts(download, tmp_path):
    driver, libraries = download("535"), download("glibc-2.31-amd64") / "lib/x86_64-linux-gnu"
    compiler = [sys.executable, "-m", "ziglang", "cc", "-O2", "-target", "x86_64-linux-gnu.2.28"]
    tools.run([*compiler, "-o", tmp_path / "plain", tools.PROGRAMS / "plain.c", driver])
    variables = {
        "LD_AUDIT": auditor_path(),
        "LD_LIBRARY_PATH": f"{libraries}:{driver.parent}",
        "CUPATCH_COUNTS": tmp_path / "counts",
    }
    done = tools.run([libraries / "ld-2.31.so", tmp_path / "plain", 5], variables)
    assert (done.stdout, done.stderr) == ("12020\n", "")
    assert tools.read_counts(tmp_path / "counts") == {"cuDriverGetVersion": 5}
