"""cupatch show"""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from cupatch.commands.viewing import add_filter_options, add_view_options, filter_of
from cupatch.forwarder.traces.calls import Lines
from cupatch.forwarder.traces.reader import merged_calls, open_traces
from cupatch.forwarder.traces.summary import Summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view_options(parser)
    add_filter_options(parser)
    parser.add_argument("files", metavar="FILE", nargs="+", help="several are merged by time")


def run(arguments: argparse.Namespace) -> str | Iterator[str]:
    wanted = filter_of(arguments)
    files = open_traces(arguments.files, wanted)
    if not arguments.summary:
        return map(Lines(arguments.times), merged_calls(files, wanted))
    summary = Summary()
    summary.add_files(files, wanted)
    return str(summary)
