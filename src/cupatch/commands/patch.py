"""cupatch patch"""

from __future__ import annotations

import argparse
import shlex

from cupatch.analysis.driver import analyze
from cupatch.commands.options import add_library_argument
from cupatch.commands.signals import unwind_on_termination
from cupatch.errors import printable
from cupatch.patcher.bundle import write_bundle
from cupatch.patcher.isolated import Rewriter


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
    with Rewriter() as rewriter:
        driver = analyze(arguments.library)
        folder = printable(str(write_bundle(driver, arguments.output, rewriter)))
    return (
        f"Wrote {folder}: driver {driver.version or 'of unknown version'}, "
        f"{len(driver.entries)} functions routed.\n"
        f"Use it with: LD_LIBRARY_PATH={shlex.quote(folder)} CUPATCH_COUNTS=counts.json ./app"
    )
