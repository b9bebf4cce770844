"""cupatch profile"""

from __future__ import annotations

import argparse
import os

from cupatch.audit.launcher import output_pattern
from cupatch.commands import supervise
from cupatch.commands.launch import add_launch_arguments
from cupatch.commands.report import add_text_options
from cupatch.errors import TraceError
from cupatch.forwarder.library.reading import open_profiles
from cupatch.forwarder.recording.capture.destination import files_named_by
from cupatch.forwarder.trace.profile.analysis import report_on
from cupatch.forwarder.trace.profile.tables import as_text
from cupatch.installed import NVTX_LIBRARY, installed_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        dest="trace",
        metavar="FILE",
        help="keep the profile, for `report`, `show` and `export`; its name is as for --counts",
    )
    parser.add_argument(
        "--native",
        action="store_true",
        help="take native frames on Python's threads too, which is slower "
        "(CUPATCH_PROFILE_NATIVE=1)",
    )
    parser.add_argument(
        "--events",
        action="store_true",
        help="time the GPU's work with events, and leave CUPTI alone (CUPATCH_CUPTI=0)",
    )
    parser.add_argument(
        "--all-calls",
        action="store_true",
        help="also trace the frequent queries about the context, which is slower "
        "(CUPATCH_PROFILE_ALL=1)",
    )
    add_text_options(parser)
    add_launch_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    variables = {"CUPATCH_PROFILE": "1", "CUPATCH_TRACE_ONLY": "", "CUPATCH_TRACE_FAILED": ""}
    if arguments.native:
        variables["CUPATCH_PROFILE_NATIVE"] = "1"
    if arguments.all_calls:
        variables["CUPATCH_PROFILE_ALL"] = "1"
    if arguments.events:
        variables["CUPATCH_CUPTI"] = "0"
    if os.environ.get("NVTX_INJECTION64_PATH", nvtx := installed_file(NVTX_LIBRARY)) in ("", nvtx):
        variables["NVTX_INJECTION64_PATH"] = nvtx
    else:
        supervise.write_error_line(
            "cupatch: NVTX_INJECTION64_PATH names another tool, so the profile has no ranges."
        )
    with supervise.scratch_folder(for_socket=False) as folder:
        temporary = os.path.join(folder, "profile").replace("%", "%%")
        pattern = output_pattern(arguments.trace) if arguments.trace else temporary
        variables["CUPATCH_TRACE"] = pattern
        before = files_named_by(pattern)
        program = supervise.start(arguments, variables, dies_with_us=True)
        program.wait()
        paths = sorted(path for path, size, _ in files_named_by(pattern) - before if size > 0)
        supervise.write_error_line(_report_on(paths, arguments))
    supervise.end_like(program)


def _report_on(paths: list[str], arguments: argparse.Namespace) -> str:
    if not paths:
        return "cupatch: no driver call was traced, so there is no profile."
    try:
        return as_text(report_on(open_profiles(paths)), arguments.rows, arguments.full_names)
    except TraceError as error:
        return f"cupatch: there is no report. {error}"
