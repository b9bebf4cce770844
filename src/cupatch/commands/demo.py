"""cupatch demo"""

from __future__ import annotations

import argparse

from cupatch.commands.options import add_library_argument
from cupatch.commands.signals import unwind_on_termination
from cupatch.demo.comparison import compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)


def run(arguments: argparse.Namespace) -> str:
    unwind_on_termination()
    return compare(arguments.library)
