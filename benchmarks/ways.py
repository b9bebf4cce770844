"""The ways to a GPU that the remote benchmarks compare, all on one machine."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.measure import CUPATCH, HERE, Resident, Setup
from tests.support.server import Server


@dataclass(frozen=True)
class Options:
    transports: Sequence[str]
    shortcuts: Sequence[str]
    befores: Sequence[Sequence[str]]
    peer: Sequence[str]
    peer_port: int | None
    delays: Sequence[float]
    megabits: float


@dataclass(frozen=True)
class Build:
    """A cupatch command, and the shortcuts that it is asked for."""

    cupatch: tuple[str, ...]
    shortcuts: str
    label: str

    def through(self, server: Server, url: str) -> Setup:
        variables = server.credentials | {"CUPATCH_SHORTCUTS": self.shortcuts}
        return Setup(variables, [*self.cupatch, "run", "--remote", url, "--"])


class Ways(ExitStack):
    """Each server starts when it is first needed."""

    def __init__(self, driver: Path, folder: Path, options: Options) -> None:
        super().__init__()
        self.driver, self.folder, self.options = driver, folder, options
        self.builds = [
            Build(tuple(CUPATCH), names, "" if names == "all" else f", shortcuts {names}")
            for names in options.shortcuts
        ]
        for number, command in enumerate(options.befores, 1):
            label = ", before" if number == 1 else f", before ({number})"
            self.builds.append(Build(tuple(command), "", label))
        self._servers: dict[tuple[str, tuple[str, ...]], Server] = {}

    def compile(self, source: str, *flags: str) -> str:
        output = str(self.folder / Path(source).stem)
        subprocess.run(["gcc", "-O2", "-o", output, HERE / source, *flags], check=True)
        return output

    @cached_property
    def network(self) -> str:
        return self.compile("network.c", "-pthread")

    def server(self, transport: str, build: Build) -> Server:
        key = transport, build.cupatch
        if key not in self._servers:
            # All loops' modules must fit at once. Another build may not know the option.
            room = ("--module-cache", "8G") if build.cupatch == tuple(CUPATCH) else ()
            server = Server(transport, self.driver, *room, cupatch=build.cupatch)
            self._servers[key] = self.enter_context(server)
        return self._servers[key]

    def direct(self, transport: str, build: Build) -> Setup:
        server = self.server(transport, build)
        return build.through(server, server.url)

    def near(self, *usual_transports: str) -> dict[str, Setup]:
        """Native first, and then each way with nothing in between."""
        setups = {"native": Setup()}
        for transport in self.options.transports or usual_transports:
            setups |= {transport + each.label: self.direct(transport, each) for each in self.builds}
        if self.options.peer:
            setups["peer"] = self.peer_at(self.options.peer_port)
        return setups

    def peer_at(self, port: int | None) -> Setup:
        return Setup(prefix=[word.replace("{port}", str(port)) for word in self.options.peer])

    def relay(self, port: int, milliseconds: float) -> tuple[Resident, int]:
        """A relay to that port, and its own. Asking it a number changes its round-trip time."""
        numbers = map(str, (port, milliseconds, self.options.megabits))
        relay = self.enter_context(Resident(Setup(), self.network, "relay", *numbers))
        return relay, int(relay.answer())

    def relayed(self, build: Build, server: Server, milliseconds: float) -> tuple[Resident, Setup]:
        relay, port = self.relay(server.port, milliseconds)
        return relay, build.through(server, f"tcp://127.0.0.1:{port}")

    def far(self, milliseconds: float) -> dict[str, tuple[Resident, Setup]]:
        """Each way through a relay of its own."""
        found = {
            f"tcp{build.label}": self.relayed(build, self.server("tcp", build), milliseconds)
            for build in self.builds
        }
        if self.options.peer_port:
            relay, port = self.relay(self.options.peer_port, milliseconds)
            found["peer"] = relay, self.peer_at(port)
        return {f"{name}, {self.describe(milliseconds)}": way for name, way in found.items()}

    def delays(self) -> Sequence[float]:
        return self.options.delays or ([0.0] if self.options.megabits else [])

    def describe(self, milliseconds: float) -> str:
        rate = f", {self.options.megabits:g} Mbit/s" if self.options.megabits else ""
        return f"+{milliseconds:g} ms{rate}"
