"""On a GPU, a client that passes its memory limit is refused, and its neighbour runs on."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import drivers, limits
from tests.support.server import Server, wait_until

LIMIT = 1 << 30
ALLOCATORS = ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"]
# It fills the limit, and waits. Then it shows that it still works, and can have the room again.
GREEDY = """
import torch
print(torch.cuda.get_device_properties(0).total_memory, torch.cuda.mem_get_info()[1], end=" ")
held = []
try:
    while len(held) < 8:
        held.append(torch.ones(300 << 20, dtype=torch.uint8, device="cuda"))
except torch.OutOfMemoryError:
    print(len(held), flush=True)
else:
    print("unlimited", flush=True)
input()
held.clear()
torch.cuda.synchronize()
print(torch.ones(800 << 20, dtype=torch.uint8, device="cuda")[-5:].sum().item())
"""
NEIGHBOUR = """
import select, sys, torch
total, steps = torch.zeros(150 << 20, device="cuda"), 0
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.01)[0]:
    total += 1
    steps += 1
    torch.cuda.synchronize()
print(steps > 0, total.min().item() == total.max().item() == steps)
"""


@pytest.mark.timeout(120)
def test_pytorch_is_refused_while_its_neighbour_runs_on():
    options = ["--gpus", "0", "--memory-limit", "1G", "--max-clients", "4", "--metrics", "0"]
    with Server("unix", drivers.fetch("system"), *options) as server:
        neighbour = server.start([sys.executable, "-c", NEIGHBOUR])
        greedy = [
            server.start([sys.executable, "-c", GREEDY], {"PYTORCH_CUDA_ALLOC_CONF": allocator})
            for allocator in ALLOCATORS
        ]
        try:
            assert neighbour.stdout.readline() == "ready\n"
            reports = [client.stdout.readline() for client in greedy]
            assert reports == [f"{LIMIT} {LIMIT} 3\n"] * 3

            status, metrics = server.status(), server.metrics()
            print(status)
            assert (status["state"], len(status["gpus"])) == ("full", 1)
            assert status["gpus"][0]["uuid"].startswith(("GPU-", "MIG-"))
            clients = {client["peer"]: client for client in status["clients"]}
            for process in (neighbour, *greedy):
                client = clients[f"process {process.pid}"]
                least = (600 if process is neighbour else 900) << 20
                assert least <= client["memory_bytes"] <= LIMIT
                assert least <= metrics[f"cupatch_client_memory_bytes {client['worker']}"] <= LIMIT
                assert (client["refused_allocations"] > 0) == (process is not neighbour)
            assert metrics["cupatch_refused_allocations_total"] >= 3
            assert server.get("/readyz") == (503, "full\n")

            for process in greedy:
                output, errors = process.communicate("\n")
                assert (output, errors.count("is refused")) == ("5\n", 1), errors
            output, errors = neighbour.communicate("\n")
            assert (output, errors.count("is refused")) == ("True True\n", 0), errors
        finally:
            for process in (neighbour, *greedy):
                if not process.stderr.closed:
                    process.kill()
                    print(process.communicate()[1][-2000:])
        wait_until(lambda: server.metrics()["cupatch_clients"] == 0)
        assert server.metrics()["cupatch_failed_workers_total"] == 0


@pytest.mark.timeout(120)
def test_each_way_to_get_memory(program):
    """All run, several at a time, so that one short run shows every failure."""
    client = limits.build_client(program)
    names = [name for name in limits.CHECKS if not name.startswith("stand_in")]
    with Server("unix", drivers.fetch("system"), "--memory-limit", limits.LIMIT) as server:
        with ThreadPoolExecutor(8) as threads:
            runs = threads.map(lambda name: server.run([client, name], status=None), names)
        failures = {
            name: done.stdout + done.stderr
            for name, done in zip(names, runs, strict=True)
            if done.stdout != "ok\n"
        }
        print(*(f"{name}: {text}" for name, text in failures.items()), sep="\n")
        assert not failures, server.messages()[-500:]
