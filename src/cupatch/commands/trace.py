"""cupatch trace"""

from __future__ import annotations

import argparse
import os

from cupatch.commands import supervise
from cupatch.commands.launch import add_launch_arguments, become
from cupatch.commands.options import add_trace_file_option
from cupatch.commands.viewing import add_filter_options, add_view_options, filter_of
from cupatch.forwarder.traces.calls import Lines
from cupatch.forwarder.traces.filters import Filter
from cupatch.forwarder.traces.live import Monitor
from cupatch.forwarder.traces.reader import open_traces
from cupatch.forwarder.traces.summary import Summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view_options(parser)
    add_filter_options(parser)
    add_trace_file_option(parser, "-o", "--output")
    add_launch_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    wanted = filter_of(arguments)
    variables = {
        "CUPATCH_TRACE_ONLY": wanted.for_client(),
        "CUPATCH_TRACE_FAILED": "1" if wanted.only_failures else "",
    }
    if arguments.trace and arguments.summary:
        arguments.parser.error("with -o, get the summary from `cupatch show -c`")
    if arguments.trace:
        become(arguments, variables)
    with supervise.scratch_folder(for_socket=not arguments.summary) as folder:
        path = os.path.join(folder, "trace")
        variables["CUPATCH_TRACE"] = path.replace("%", "%%")
        if arguments.summary:
            program = supervise.start(arguments, variables)
            program.wait()
            supervise.write_error_line(_summary_of(folder, wanted))
        else:
            monitor = Monitor(path, wanted, Lines(arguments.times), supervise.write_error_line)
            program = supervise.start(arguments, variables)
            monitor.run_until(lambda: program.poll() is not None)
    supervise.end_like(program)


def _summary_of(folder: str, wanted: Filter) -> str:
    summary = Summary()
    paths = [entry.path for entry in os.scandir(folder) if entry.stat().st_size > 0]
    summary.add_files(open_traces(paths, wanted), wanted)
    return str(summary)
