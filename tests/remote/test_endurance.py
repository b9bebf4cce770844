"""A server with few descriptors, and connections that outlast their keys."""

import re
import resource
import socket
from contextlib import ExitStack

import pytest

from cupatch.forwarder.remote.server.credentials import load_certificate
from tests.remote.test_client import script
from tests.remote.test_connections import COPY
from tests.remote.test_serve import INIT
from tests.support import tools
from tests.support.server import Server


def limited(option):
    return ["sh", "-c", f'ulimit {option} && exec "$@"', "-", *tools.CUPATCH]


@pytest.mark.parametrize(("transport", "files"), [("unix", 256), ("tls", 80)])
def test_few_descriptors_serve_fewer_clients(fake_driver, transport, files):
    with Server(transport, fake_driver, cupatch=limited(f"-n {files}")) as server:
        places = int(re.search(r"Clients: (\d+) at most; raise `ulimit -n`", server.banner)[1])
        assert files // 4 < places == server.status()["max_clients"] < files // 3
        assert server.run(script(COPY), {"CUPATCH_CONNECTIONS": 16}).stdout == "0 0 True\n"
        server.process.terminate()
        assert server.process.wait(20) == 0


def test_every_place_is_usable_in_a_flood(fake_driver, linked):
    holder = linked("holder.c")
    with Server("tcp", fake_driver, cupatch=limited("-n 80")) as server, ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
        for _ in range(server.status()["max_clients"]):
            assert stack.enter_context(server.start([holder])).stdout.readline() == "0\n"
        assert "has its limit of" in server.run(INIT).stderr
        assert server.status()["totals"]["refused_clients"]["resources"] == 0


def test_low_soft_limit_is_raised(fake_driver):
    with Server("unix", fake_driver, cupatch=limited("-S -n 64")) as server:
        assert server.status()["max_clients"] == 256


def test_too_few_descriptors_are_refused(fake_driver, tmp_path):
    serve = ["serve", "--driver", fake_driver, "--listen", f"unix:{tmp_path}/s"]
    done = tools.run([*limited("-n 32"), *serve], status=1)
    tools.assert_refused(done, "ulimit -n: it allows 32 open files")


def test_limit_that_is_lowered_later_ends_the_server(fake_driver):
    with Server("unix", fake_driver) as server:
        assert server.run(INIT).stdout == "0\n"
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (64, 64))
        server.run(INIT)
        assert server.process.wait(20) == 1
        assert "limit on open files was lowered" in server.messages()


@pytest.mark.parametrize(("count", "size", "updates"), [(33_000, 8, 2), (4100, 50_000, 1)])
def test_tls_renews_its_keys_by_records(program, monkeypatch, tmp_path, count, size, updates):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    sources = [tools.ROOT / "forwarder/remote/transport/tls.c", tools.ROOT / "common/buffer.c"]
    sender = program("key_updates.c", *sources, f"-I{tools.ROOT}", "-ldl")
    done = tools.run([sender, load_certificate(None, None).file, count, size])
    assert done.stdout == f"{updates} {updates}\n"


@pytest.mark.parametrize("server", ["tls"], indirect=True)
def test_calls_and_data_survive_new_keys(server):
    text = COPY + "assert not any(cuda.cuCtxSynchronize() for _ in range(17_000))\ncopy()"
    assert server.run(script(text)).stdout == "0 0 True\n" * 2
