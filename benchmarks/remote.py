"""What a remote GPU costs, over each transport and beside a peer, on one machine."""

from __future__ import annotations

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.measure import CUPATCH, HERE, Resident, Setup, interleave, report, warm_up
from tests.support.cases import cuda_flags
from tests.support.server import TRANSPORTS, Server

_TRANSFERS = (
    "Empty launch, pipelined, us",
    "Launch and wait, us",
    *(
        f"256 MiB {kind}, {way} the device, GB/s"
        for kind in ("pinned", "pageable")
        for way in ("to", "from")
    ),
)
_MODELS = {"resnet": "ResNet-18, a training step, ms", "gpt2": "GPT-2, a token, ms"}
_MODEL_COMMAND = (sys.executable, str(HERE / "models.py"))
_FIRST_RESULT = (sys.executable, "-c", "import torch; torch.ones(8, device='cuda').sum().item()")


class Remote(ExitStack):
    def __init__(
        self, driver: Path, folder: Path, peer: Sequence[str], delays: Sequence[float]
    ) -> None:
        super().__init__()
        self.folder = folder
        self.network = self._compile("network.c", "-pthread")
        servers = {name: self.enter_context(Server(name, driver)) for name in TRANSPORTS}
        self.setups = {"native": Setup()} | {
            name: Setup(server.credentials, [*CUPATCH, "run", "--remote", server.url, "--"])
            for name, server in servers.items()
        }
        if peer:
            self.setups["peer"] = Setup(prefix=peer)
        self.delayed = {
            f"tcp, {ms:g} ms round trip": self._delayed(servers["tcp"], ms) for ms in delays
        }

    def _compile(self, source: str, *flags: str) -> str:
        output = str(self.folder / Path(source).stem)
        subprocess.run(["gcc", "-O2", "-o", output, HERE / source, *flags], check=True)
        return output

    def _delayed(self, server: Server, milliseconds: float) -> Setup:
        relay = Resident(Setup(), self.network, "delay", str(server.port), str(milliseconds))
        url = f"tcp://127.0.0.1:{self.enter_context(relay).answer():.0f}"
        return Setup(server.credentials, [*CUPATCH, "run", "--remote", url, "--"])

    def transfers(self) -> None:
        with Resident(Setup(), self.network, "floor") as floor:
            for test in ("Bare loopback latency, us", "Bare loopback bandwidth, GB/s"):
                report(test, interleave({"one connection": partial(floor.ask, test)}, 5))
        program = self._compile("transfers.c", *cuda_flags())
        with ExitStack() as stack:
            residents = {
                name: stack.enter_context(Resident(s, program)) for name, s in self.setups.items()
            }
            for test in _TRANSFERS:
                _compare(test, test, residents, 3 if "MiB" in test else 9)

    def models(self) -> None:
        """Each model has processes of its own, as it would in use."""
        log = self.folder / "calls.log"
        logged = replace(self.setups["unix"], variables={"CUPATCH_LOG": str(log)})
        for model, title in _MODELS.items():
            with ExitStack() as stack:
                setups = self.setups | self.delayed | {"logged": logged}
                residents = {
                    name: stack.enter_context(Resident(s, *_MODEL_COMMAND))
                    for name, s in setups.items()
                }
                warm_up(residents.values(), model)
                log.write_text("")
                residents.pop("logged").ask(model)
                trips = Counter(re.findall(r"(\w+) \.\.\.$", log.read_text(), re.MULTILINE))
                print(
                    f"\nRound trips in one turn of {model}:",
                    ", ".join(f"{n} {name}" for name, n in trips.most_common()),
                    flush=True,
                )
                _compare(title, model, residents, 9)

    def start(self) -> None:
        trials = {
            name: partial(s.wall_milliseconds, *_FIRST_RESULT) for name, s in self.setups.items()
        }
        report("PyTorch's first result, and exit, ms", interleave(trials, 3))


def _compare(title: str, test: str, residents: Mapping[str, Resident], rounds: int) -> None:
    report(title, interleave({name: partial(r.ask, test) for name, r in residents.items()}, rounds))
