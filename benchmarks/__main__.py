"""./dev bench [--driver LIB] [PART...]"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import cupatch
from benchmarks.interception import Interception
from cupatch.errors import DriverNotFoundError
from tests.support.drivers import fetch

_WITHOUT_GPU = ["calls", "startup", "tools"]

parser = argparse.ArgumentParser(prog="./dev bench")
parser.add_argument("--driver", help="default: the system's, or else a downloaded 595")
parser.add_argument(
    "parts", nargs="*", help=f"default: {' '.join(_WITHOUT_GPU)}; on a GPU also gpt2"
)
arguments = parser.parse_args()
if unknown := set(arguments.parts) - {*_WITHOUT_GPU, "gpt2"}:
    parser.error(f"no such part: {', '.join(unknown)}")

try:
    driver = cupatch.analyze(arguments.driver)
except DriverNotFoundError:
    driver = cupatch.analyze(fetch("595"))
print(f"Driver {driver.version}")
with tempfile.TemporaryDirectory() as folder:
    benchmark = Interception(Path(driver.path), Path(folder))
    for part in arguments.parts or _WITHOUT_GPU:
        getattr(benchmark, part)()
