"""What a remote GPU costs, over each transport and beside a peer, on one machine."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from functools import partial
from itertools import chain, product

from benchmarks.call_log import listed, round_trips_in
from benchmarks.measure import HERE, Resident, Setup, Teams, ask_all, interleave, report
from benchmarks.ways import Ways
from tests.support.cases import cuda_flags
from tests.support.drivers import fetch
from tests.support.server import TRANSPORTS, Server
from tests.support.ssh import SshHost

# With the turns that warm up, and the timed turns of each process. All processes warm up at once,
# which waits cannot do: each would last a time slice of the GPU.
_TRANSFERS = {
    "Empty launch, pipelined, us": (1, 30),
    "Launch and wait, us": (0, 7),
    "256 MiB pinned, to the device, GB/s": (1, 8),
    "256 MiB pinned, from the device, GB/s": (1, 10),
    "256 MiB pinned, filled and copied to it, GB/s": (0, 3),
    "256 MiB pageable, to the device, GB/s": (1, 20),
    "256 MiB pageable, from the device, GB/s": (1, 20),
    "Launch, and wait for a host function, us": (0, 5),
}
# GPT-2 comes first, since ResNet's pinned memory stays, and may be compared at each of its waits.
_MODELS = {"gpt2": "GPT-2, a token, ms", "resnet": "ResNet-18, a training step, ms"}
# With the arguments of held_memory.c.
_HOLDINGS = {
    "no pinned memory held": "pinned 0 0",
    "2 GiB": f"pinned 1 {2 << 20}",
    "2 GiB that a kernel has used": f"used 1 {2 << 20}",
    "10,000 buffers of 16 KiB": "pinned 10000 16",
}
_PROCESSES_PER_WAY = 3
_MODEL_COMMAND = (sys.executable, str(HERE / "models.py"), "--one-core")
_FIRST_RESULT = (sys.executable, "-c", "import torch; torch.ones(8, device='cuda').sum().item()")
_INITIALISE = "import ctypes; exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
# Prints the seconds that the copy takes. Random bytes, which compression does not help.
_WEIGHTS = """
import random, time
from ctypes import *
cuda, context, device = CDLL("libcuda.so.1"), c_void_p(), c_uint64()
generator = random.Random(0)
weights = b"".join(generator.randbytes(1 << 20) for _ in range(1024))
size = c_size_t(len(weights))
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == cuda.cuMemAlloc_v2(byref(device), size) == 0
start = time.perf_counter()
assert cuda.cuMemcpyHtoD_v2(device, weights, size) == cuda.cuCtxSynchronize() == 0
print(time.perf_counter() - start)
"""


class Remote:
    def __init__(self, ways: Ways) -> None:
        self.ways = ways

    def transfers(self) -> None:
        with Resident(Setup(), self.ways.network, "floor") as floor:
            latency = {"1 connection": partial(floor.ask, "0")}
            report("Bare loopback round trip, us", interleave(latency, 5))
            bandwidths = {f"{n} at once": partial(floor.ask, str(n)) for n in (1, 8)}
            report("Bare loopback connections, GB/s", interleave(bandwidths, 5))
        program = self.ways.compile("transfers.c", *cuda_flags())
        with Teams(self.ways.near(*TRANSPORTS), _PROCESSES_PER_WAY, program) as teams:
            for test, (warming_turns, turns) in _TRANSFERS.items():
                teams.warm_up(test, turns=warming_turns)
                teams.compare(test, test, turns * _PROCESSES_PER_WAY)

    def models(self) -> None:
        log = self.ways.folder / "calls.log"
        logging = self.ways.direct("unix", self.ways.builds[0]).adding(CUPATCH_LOG=str(log))
        far = {
            name: setup
            for delay in self.ways.delays()
            for name, (_, setup) in self.ways.far(delay).items()
        }
        with (
            Teams(self.ways.near(*TRANSPORTS), _PROCESSES_PER_WAY, *_MODEL_COMMAND) as teams,
            Teams({"native": Setup()} | far, 1, *_MODEL_COMMAND) as delayed,
            Resident(logging, *_MODEL_COMMAND) as logged,
        ):
            for model, title in _MODELS.items():
                teams.warm_up(model, logged, *chain(*delayed.members.values()), turns=2)
                log.write_text("")
                logged.ask(model)
                trips = listed(round_trips_in(log.read_text()))
                print(f"\nRound trips in one turn of {model}: {trips}", flush=True)
                teams.compare(title, model, 10 * _PROCESSES_PER_WAY)
                if far:
                    delayed.compare(title, model, 7)

    def start(self) -> None:
        trials = {
            name: partial(s.wall_milliseconds, *_FIRST_RESULT)
            for name, s in self.ways.near(*TRANSPORTS).items()
        }
        report("PyTorch's first result, and exit, ms", interleave(trials, 7))

    def ssh(self) -> None:
        program = [sys.executable, "-c", _INITIALISE]
        with SshHost(fetch("openssh-9.2"), self.ways.driver) as host:
            commands = {
                "a plain login": ["ssh", "gpu-host", "true"],
                "cupatch run, to a program's cuInit and exit": host.command(program),
            }
            setup = Setup(host.variables())
            # The first login copies the server.
            setup.output(*host.command(program))
            trials = {name: partial(setup.wall_milliseconds, *c) for name, c in commands.items()}
            report("A second start over ssh://, ms", interleave(trials, 9))

    def weights(self) -> None:
        print(
            "\n1 GiB of pageable weights to a server with --cache: the first run and three more, s"
        )
        ways = self.ways
        for delay, build in product(ways.delays(), ways.builds):
            with Server("tcp", ways.driver, "--cache", "2G", cupatch=build.cupatch) as server:
                _, setup = ways.relayed(build, server, delay)
                runs = [float(setup.output(sys.executable, "-c", _WEIGHTS)) for _ in range(4)]
            name = f"tcp{build.label}, {ways.describe(delay)}"
            print(f"  {name:42}", *(f"{seconds:9.2f}" for seconds in runs), flush=True)

    def pinned(self) -> None:
        program = self.ways.compile("held_memory.c", *cuda_flags())
        for name, setup in self.ways.near("unix", "tcp").items():
            with ExitStack() as stack:
                holders = {
                    holding: stack.enter_context(Resident(setup, program, *arguments.split()))
                    for holding, arguments in _HOLDINGS.items()
                }
                ask_all(holders.values(), "warm up")
                trials = {holding: partial(each.ask, "turn") for holding, each in holders.items()}
                report(f"Launch and wait, {name}, us", interleave(trials, 7))

    def managed(self) -> None:
        program = self.ways.compile("held_memory.c", *cuda_flags())
        setups = self.ways.near("unix", "tcp")
        with Teams(setups, 1, program, "managed", "1", str(256 << 10)) as teams:
            teams.warm_up("warm up")
            teams.compare("Filling 256 MiB of managed memory, us", "turn", 7)
            for name, (member,) in teams.members.items():
                if member.ask("check") != 1:
                    print(f"  {name}: the CPU does not see the last fill")

    def ranks(self) -> None:
        setups = self.ways.near("unix", "tcp")
        with Teams(setups, 1, sys.executable, str(HERE / "ranks.py")) as teams:
            teams.warm_up("1")
            teams.compare("Two NCCL ranks, an all-reduce of 1 MiB, ms", "5", 3)
