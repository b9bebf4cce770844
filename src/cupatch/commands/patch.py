"""cupatch patch"""

from __future__ import annotations

import argparse
import shlex

from cupatch.analysis.driver import analyze
from cupatch.commands.options import add_library_argument
from cupatch.commands.signals import unwind_on_termination
from cupatch.errors import printable
from cupatch.patcher.bundle import patch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        required=True,
        help="the bundle's folder: new, empty, or an earlier bundle to replace",
    )


def run(arguments: argparse.Namespace) -> str:
    unwind_on_termination()
    driver = analyze(arguments.library)
    folder = printable(str(patch(driver, arguments.output)))
    return (
        f"Wrote {folder}: driver {driver.version or 'of unknown version'}, "
        f"{len(driver.entries)} functions routed.\n"
        f"Use it with: LD_LIBRARY_PATH={shlex.quote(folder)} CUPATCH_COUNTS=counts.json ./app"
    )
