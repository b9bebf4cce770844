"""Arguments that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Mapping

from cupatch.audit.launcher import audit_variables


def add_library_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "library",
        metavar="LIB",
        nargs="?",
        help="the driver file (default: the libcuda.so.1 that the loader would pick)",
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--driver",
        metavar="LIB",
        help="use this driver, whichever one the program asks for (CUPATCH_DRIVER)",
    )
    parser.add_argument(
        "--counts",
        metavar="FILE",
        help="write how often each function was called, as JSON; %%p, %%h and %%q{VAR} stand for "
        "the pid, the host and a variable (CUPATCH_COUNTS)",
    )


def run_variables(arguments: argparse.Namespace, inherited: Mapping[str, str]) -> dict[str, str]:
    """The variables that carry out the options of `add_run_options`."""
    return audit_variables(inherited, driver=arguments.driver, counts=arguments.counts)
