"""Cut connections, suspended workers and nvidia-smi, with the real driver."""

import random
import sys
import time
from contextlib import ExitStack

import pytest

from cupatch.forwarder.remote.server.status import Purpose
from tests.gpu.conftest import last_json
from tests.remote.test_suspension import Holder
from tests.support import tools
from tests.support.proxy import Proxy
from tests.support.server import Server, wait_until

GIB = 1 << 30
LEAVES_TEN_GIB = """
import cupy
held = cupy.cuda.runtime.malloc(cupy.cuda.runtime.memGetInfo()[0] - (10 << 30))
print("ready", flush=True)
input()
"""
TAKES_TURNS = """
import sys, cupy
values = cupy.arange(1 << 30, dtype="uint32")
for line in sys.stdin:
    values *= cupy.uint32(line)
    values ^= cupy.uint32(0x5BD1E995)
    print(values[::4099].sum(), values.sum(), flush=True)
"""


def test_training_that_is_cut_and_suspended(real_driver, workload, native_output):
    expected = last_json(native_output(workload("resnet_in_steps")))
    pauses = random.Random(0)
    with Server("tcp", real_driver) as server, Proxy(server.port) as proxy, ExitStack() as stack:
        variables = {"CUPATCH_REMOTE": f"tcp://127.0.0.1:{proxy.port}"}
        client = Holder(stack.enter_context(server.start(workload("resnet_in_steps"), variables)))
        stack.callback(lambda: print(server.messages()[-2000:]))
        stack.callback(client.process.kill)
        assert client.ask("go") == "0"
        for step in range(1, 24):
            client.tell("go")
            time.sleep(pauses.uniform(0, 0.04))
            if step in (7, 15):
                server.clients(Purpose.SUSPEND, worker := server.only_worker())
                wait_until(lambda: server.clients()[worker]["gpu_state"] != "suspending", 60)
                entry = server.clients()[worker]
                assert entry["gpu_state"] == "suspended", entry
                assert entry["suspended_bytes"] > GIB / 2
                server.order("resume", worker)
            elif step % 2 == 0 and step <= 20:
                proxy.cut_all()
            assert client.answer() == str(step), client.process.stderr.read()
        output, errors = client.process.communicate()
        assert server.messages().count("is back") >= 10
    assert last_json(output) == expected
    assert 1 <= errors.count("the connection is back") <= 10, errors


@pytest.mark.alone
def test_three_clients_take_turns_in_room_for_two(real_driver):
    command = [sys.executable, "-c", TAKES_TURNS]
    expected = tools.run(command, input="3\n5\n7\n").stdout.splitlines()
    with Server("unix", real_driver, "--suspend-idle", "1") as server, ExitStack() as stack:

        def start(command, variables=None):
            holder = Holder(stack.enter_context(server.start(command, variables)))
            stack.callback(holder.process.kill)
            return holder

        def states():
            return [entry["gpu_state"] for entry in server.clients().values()]

        stack.callback(lambda: print(server.messages()[-3000:]))
        natively = {"LD_LIBRARY_PATH": str(real_driver.parent)}
        assert start([sys.executable, "-c", LEAVES_TEN_GIB], natively).answer() == "ready"
        clients = [start(command), start(command)]
        assert [client.ask("3") for client in clients] == [expected[0]] * 2
        wait_until(lambda: "suspended" in states(), 60)
        clients.append(start(command))
        assert clients[2].ask("3") == expected[0]
        for factor, answer in zip("57", expected[1:], strict=True):
            for client in clients:
                client.tell(factor)
            assert [client.answer() for client in clients] == [answer] * 3
        assert server.messages().count("is resumed") >= 2


@pytest.mark.parametrize(
    "words", ["-L", "--query-gpu=index,name,uuid,memory.total,driver_version --format=csv"]
)
def test_nvidia_smi_answers_as_natively(words, remotely):
    command = ["nvidia-smi", *words.split()]
    assert remotely("tcp", command).stdout == tools.run(command).stdout


def test_nvidia_smi_reports_the_gpu_on_offer(real_driver):
    query = ["nvidia-smi", "-i", "0", "--query-gpu=uuid,pci.bus_id", "--format=csv,noheader"]
    uuid, address = tools.run(query).stdout.strip().split(", ")
    with Server("unix", real_driver, "--gpus", "0") as server:

        def answer(*words):
            return tools.cupatch("run", "--remote", server.url, "--", *words).stdout

        assert answer(*query) == f"{uuid}, {address}\n"
        assert address in answer("nvidia-smi")
        assert uuid in answer("nvidia-smi", "-q")
        assert uuid in answer("nvidia-smi", "-L")
