"""cupatch analyze"""

from __future__ import annotations

import argparse
import json
from dataclasses import replace

from cupatch.analysis import report
from cupatch.analysis.driver import analyze, follow_entry
from cupatch.commands.options import add_library_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)
    parser.add_argument(
        "--symbol", metavar="NAME", help="show one function's instructions, slot and target"
    )
    parser.add_argument("--json", action="store_true", help="print the model as JSON")


def run(arguments: argparse.Namespace) -> str:
    driver = analyze(arguments.library)
    entry = None if arguments.symbol is None else driver.entry(arguments.symbol)
    if arguments.json:
        shown = replace(driver, entries=(entry,)) if entry else driver
        return json.dumps(shown.to_json(), indent=1)
    return report.detail(entry, follow_entry(driver, entry)) if entry else report.summary(driver)
