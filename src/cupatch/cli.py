"""The `cupatch` command."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Iterable

import cupatch
from cupatch.errors import CupatchError, IncompleteWarning, OutputError, os_cause

_REFUSED = 1
_INTERRUPTED = 130
_BROKEN_PIPE = 141

# Each has a module in `commands`, with `add_arguments` and `run`. `run`, or the lines that it
# yields, may set the exit status by raising SystemExit.
_COMMANDS = {
    "demo": "show what symbol interposition misses, and that cupatch does not",
    "analyze": "report how a driver's functions can be rerouted",
    "patch": "write a bundle: a driver copy that routes every call to the client",
    "run": "run a program with its driver calls intercepted",
    "trace": "print each driver call of a program, as strace does, or write them to a file",
    "record": "write everything that a program asks of the driver to a file",
    "replay": "run a recording again on a GPU, or check it without one",
    "show": "print the calls in a trace or a recording",
    "export": "turn a trace into a timeline for Perfetto, or JSON lines",
    "extract": "write out a recording's modules, and a launch's arguments",
    "diff": "show where two recordings first part",
    "env": "print the variables that `run` would set, for a shell",
    "serve": "offer this machine's GPUs to `cupatch run --remote`",
    "status": "show a server's clients and GPUs",
    "doctor": "find out why CUDA, interception or a server does not work here",
    "path": "print where a part of cupatch is installed",
}


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cupatch", description="Catch every CUDA driver call.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"cupatch {cupatch.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        if name == chosen:
            module = importlib.import_module(f"cupatch.commands.{name}")
            command.set_defaults(run=module.run, parser=command, failure_status=_REFUSED)
            module.add_arguments(command)
    return parser


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    arguments = _parser(argv[0] if argv else None).parse_args(argv)
    warnings.simplefilter("always", IncompleteWarning)
    warnings.formatwarning = lambda message, *_, **__: f"cupatch: {message}\n"
    try:
        return _run(arguments)
    except CupatchError as error:
        print(f"cupatch: {error}", file=sys.stderr)
        return int(arguments.failure_status)
    except KeyboardInterrupt:
        return _INTERRUPTED


def _run(arguments: argparse.Namespace) -> int:
    """Run a command, and print the text or the lines that it returns."""
    text: str | Iterable[str] | None = arguments.run(arguments)
    if text is None:
        return 0
    try:
        sys.stdout.flush()
        try:
            for line in [text] if isinstance(text, str) else text:
                sys.stdout.buffer.write(os.fsencode(f"{line}\n"))
        finally:
            sys.stdout.buffer.flush()
    except OSError as error:
        # Otherwise Python tries again at exit, and prints the failure as a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _BROKEN_PIPE
        raise OutputError("standard output", os_cause(error), "Send it elsewhere.") from None
    return 0
