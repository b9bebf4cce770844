"""./dev bench [OPTION...] [PART...]"""

from __future__ import annotations

import argparse
import os
import shlex
import tempfile
from pathlib import Path

import cupatch
from benchmarks.interception import Interception
from benchmarks.loops import LOOPS, Loops
from benchmarks.readers import measure_readers, measure_report
from benchmarks.remote import Remote
from benchmarks.suspended import measure_resuming
from benchmarks.ways import Options, Ways
from cupatch.errors import DriverNotFoundError
from tests.support.drivers import fetch
from tests.support.server import TRANSPORTS

_WITHOUT_GPU = ["calls", "startup", "tools", "summary"]
_LOCAL = [*_WITHOUT_GPU, "gpt2", "profile", "recording"]
_REMOTE = ["transfers", "models", "start", "weights"]
_LOOPS = ["counts", "steps"]
_MEMORY = ["pinned", "managed", "ranks"]
_OTHERS = ["readers", "report", "resume", "ssh"]
# The part `ssh` is in no group: it downloads sshd, and a GPU's machine may have no network.
_GROUPS = {"remote": _REMOTE, "loops": _LOOPS, "memory": _MEMORY}

parser = argparse.ArgumentParser(prog="./dev bench")
parser.add_argument("--driver", help="default: the system's, or else a downloaded 595")
parser.add_argument(
    "--peer", default="", metavar="PREFIX", help="runs a command on another forwarder"
)
parser.add_argument(
    "--peer-port",
    type=int,
    metavar="PORT",
    help="its server's, on 127.0.0.1. With {port} in PREFIX, the peer gets the delays too",
)
parser.add_argument(
    "--shortcuts",
    action="append",
    metavar="NAMES",
    help="a value of CUPATCH_SHORTCUTS; give several for a row each. Default: all",
)
parser.add_argument(
    "--transport",
    action="append",
    default=[],
    choices=TRANSPORTS,
    help="only these, in the rows with no delay",
)
parser.add_argument(
    "--loop", action="append", default=[], choices=list(LOOPS), help="only these loops"
)
parser.add_argument(
    "--before",
    action="append",
    default=[],
    metavar="COMMAND",
    help="another build's cupatch, for calls, startup, readers and remote to measure beside this. "
    "Only remote takes a second",
)
parser.add_argument(
    "--round-trip",
    type=float,
    action="append",
    default=[],
    metavar="MS",
    help="also run models, weights and steps with this delay. Default: 10, for steps only",
)
parser.add_argument(
    "--bandwidth", type=float, default=0, metavar="MBITS", help="and with so many Mbit/s each way"
)
parser.add_argument(
    "parts",
    nargs="*",
    help=f"default: {' '.join(_WITHOUT_GPU)}. Also readers, report and ssh, "
    "and on a GPU gpt2, profile, recording, resume, "
    + ", ".join(f"{group} ({' '.join(members)})" for group, members in _GROUPS.items()),
)
arguments = parser.parse_args()
parts = [part for word in arguments.parts or _WITHOUT_GPU for part in _GROUPS.get(word, [word])]
if unknown := set(parts) - {*_LOCAL, *_REMOTE, *_LOOPS, *_MEMORY, *_OTHERS}:
    parser.error(f"no such part: {', '.join(unknown)}")
if ("{port}" in arguments.peer) != (arguments.peer_port is not None):
    parser.error("--peer-port and a {port} in --peer go together")
# NCCL opens sockets even for one rank, and JAX would take most of a GPU that others share here.
os.environ.update(NCCL_SOCKET_IFNAME="lo", XLA_PYTHON_CLIENT_PREALLOCATE="false")

befores = [shlex.split(command) for command in arguments.before]
before = befores[0] if befores else []

try:
    driver = cupatch.analyze(arguments.driver)
except DriverNotFoundError:
    driver = cupatch.analyze(fetch("595"))
print(f"Driver {driver.version}")
with tempfile.TemporaryDirectory() as folder:
    if "readers" in parts:
        measure_readers(Path(folder), before)
    if "report" in parts:
        measure_report(Path(folder))
    if local_parts := [part for part in _LOCAL if part in parts]:
        interception = Interception(Path(driver.path), Path(folder), before)
        for part in local_parts:
            getattr(interception, part)()
    options = Options(
        transports=arguments.transport,
        shortcuts=arguments.shortcuts or ["all"],
        befores=befores,
        peer=shlex.split(arguments.peer),
        peer_port=arguments.peer_port,
        delays=arguments.round_trip,
        megabits=arguments.bandwidth,
    )
    with Ways(Path(driver.path), Path(folder), options) as ways:
        remote, loops = Remote(ways), Loops(ways, arguments.loop)
        for part in [*_REMOTE, "ssh", *_LOOPS, *_MEMORY]:
            if part in parts:
                getattr(loops if part in _LOOPS else remote, part)()
        if "resume" in parts:
            measure_resuming(ways)
