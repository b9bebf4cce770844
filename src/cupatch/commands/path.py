"""cupatch path"""

from __future__ import annotations

import argparse
from collections.abc import Callable

from cupatch.audit.launcher import auditor_path
from cupatch.installed import CLIENT, INCLUDE_FOLDER, SHIM_FOLDER, installed_file

_PARTS: dict[str, Callable[[], str]] = {
    "audit": auditor_path,
    "client": lambda: installed_file(CLIENT),
    "shim": lambda: installed_file(SHIM_FOLDER),
    "include": lambda: installed_file(INCLUDE_FOLDER),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "part",
        choices=_PARTS,
        help="audit is for LD_AUDIT; shim is a folder for LD_LIBRARY_PATH, and include one for -I",
    )


def run(arguments: argparse.Namespace) -> str:
    return _PARTS[arguments.part]()
