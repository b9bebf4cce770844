"""cupatch patch"""

from __future__ import annotations

import argparse
import os
import re
import shlex
from contextlib import nullcontext
from pathlib import Path

from cupatch.analysis.driver import analyze
from cupatch.analysis.locate import SONAME
from cupatch.commands.options import add_library_argument
from cupatch.commands.signals import unwind_on_termination
from cupatch.errors import printable
from cupatch.patcher.bundle import write_bundle
from cupatch.patcher.containers import DEVICE, ContainerEdits, staged_spec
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
    parser.add_argument(
        "--cdi",
        metavar="FILE",
        help=f"also write a spec of the container device {DEVICE}, as /etc/cdi/cupatch.json",
    )


def run(arguments: argparse.Namespace) -> list[str]:
    unwind_on_termination()
    folder = Path(os.path.realpath(arguments.output))
    _drop_from_search_path(folder)
    with Rewriter() as rewriter:
        driver = analyze(arguments.library)
        edits = ContainerEdits(folder, _rebuild_command(arguments, folder), driver.arch)
        with nullcontext() if arguments.cdi is None else staged_spec(arguments.cdi, edits):
            write_bundle(driver, arguments.output, rewriter)
    lines = [
        f"Wrote {folder}: driver {driver.version or 'of unknown version'}, "
        f"{len(driver.entries)} functions routed.",
        f"Use it with: LD_LIBRARY_PATH={shlex.quote(str(folder))} CUPATCH_COUNTS=counts.json ./app",
        "In a container:",
        f"  docker run --gpus all {edits.flags()} IMAGE",
        f"  apptainer run --nv {edits.flags()} IMAGE",
    ]
    if arguments.cdi is not None:
        lines += [
            f"Wrote {os.path.abspath(arguments.cdi)}, for engines that read CDI:",
            f"  podman run --device nvidia.com/gpu=all --device {DEVICE} IMAGE",
        ]
    return [printable(line) for line in lines]


def _drop_from_search_path(bundle: Path) -> None:
    """A stale bundle is rebuilt from the shell that uses it, where it hides the new driver."""
    if search_path := os.environ.get("LD_LIBRARY_PATH"):
        folders = re.split("[:;]", search_path)
        kept = [folder for folder in folders if os.path.realpath(folder) != str(bundle)]
        os.environ["LD_LIBRARY_PATH"] = ":".join(kept)


def _rebuild_command(arguments: argparse.Namespace, folder: Path) -> str:
    words = ["cupatch", "patch"]
    if arguments.library is not None:
        library = os.path.abspath(arguments.library)
        # An upgrade removes the file that has the version in its name, and moves this link.
        link = os.path.join(os.path.dirname(library), SONAME)
        words.append(link if os.path.realpath(link) == os.path.realpath(library) else library)
    words += ["-o", str(folder)]
    if arguments.cdi is not None:
        words += ["--cdi", os.path.abspath(arguments.cdi)]
    return shlex.join(words)
