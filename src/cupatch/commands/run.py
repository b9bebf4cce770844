"""cupatch run"""

from __future__ import annotations

import argparse

from cupatch.commands.launch import add_launch_arguments, become
from cupatch.commands.options import add_trace_file_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_trace_file_option(parser, "--trace")
    add_launch_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    become(arguments, {})
