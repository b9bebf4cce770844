"""Compression and the server's caches: what they save, and that the data stays right."""

import fcntl
import hashlib
import random
import re
import subprocess
from typing import NamedTuple

import pytest

from tests.remote.test_client import script
from tests.remote.test_stats import reasons_in
from tests.support import tools
from tests.support.server import Server

MIB = 1 << 20
# All that a run sends when it has no large data.
OVERHEAD = 20_000
START = """
import random
open_context()
def load(seed, size=1 << 20):
    image = random.Random(seed).randbytes(size - 4).replace(b"\\0", b" ") + b"add"
    assert cuda.cuModuleLoadData(byref(c_void_p()), image) == 0
def copy(data, pinned=False):
    device, size, host = c_uint64(), c_size_t(len(data)), c_void_p()
    back = create_string_buffer(len(data))
    if pinned:
        assert cuda.cuMemHostAlloc(byref(host), size, 0) == 0
        memmove(host, data, len(data))
    assert cuda.cuMemAlloc_v2(byref(device), size) == 0
    assert cuda.cuMemcpyHtoD_v2(device, host if pinned else data, size) == 0
    assert cuda.cuMemcpyDtoH_v2(back, device, size) == 0
    assert back.raw == data
def noise(size, seed=0):
    return random.Random(seed).randbytes(size)
def text(size):
    return (noise(1000).hex().encode() * (size // 2000 + 1))[:size]
"""


class Run(NamedTuple):
    sent: int
    received: int
    awaited: int
    reasons: dict
    stats: str


def run(server, text, megabits=1, **variables):
    variables |= {"CUPATCH_STATS": 1, "CUPATCH_BANDWIDTH": megabits, "CUPATCH_CONNECTIONS": 2}
    stats = server.run(script(START + text), variables).stderr
    found = re.search(r"(\d+) awaited calls; it sent (\d+) bytes and received (\d+)", stats)
    awaited, sent, received = map(int, found.groups())
    return Run(sent, received, awaited, reasons_in(stats), stats)


def image(seed):
    return random.Random(seed).randbytes(MIB - 4).replace(b"\0", b" ") + b"add\0"


def name_of(data):
    return hashlib.sha256(data).hexdigest()


def entries(server, cache):
    return {path.name: path for path in server.folder.glob(f"cupatch/{cache}/{'?' * 64}")}


@pytest.fixture(scope="module")
def shared_server(fake_driver):
    with Server("tcp", fake_driver, "--cache", "64M", "--module-cache", "3.5M") as running:
        yield running


@pytest.fixture
def caching(shared_server):
    for path in shared_server.folder.glob("cupatch/*/*"):
        path.unlink()
    return shared_server


class TestModules:
    def test_a_new_one_costs_one_round_trip_and_a_known_one_no_bytes(self, caching):
        first, second = run(caching, "load(1)"), run(caching, "load(1)")
        assert MIB * 0.99 < first.sent < MIB + OVERHEAD
        assert second.sent < OVERHEAD
        assert first.awaited == second.awaited + 1
        # The other load is that of `open_context`.
        assert first.reasons["cuModuleLoadData"] == "2 always, 1 cache miss"
        assert second.reasons["cuModuleLoadData"] == "2 always"
        assert entries(caching, "modules")[name_of(image(1))].read_bytes() == image(1)

    def test_the_one_used_longest_ago_makes_room(self, caching):
        run(caching, "for seed in 1, 2, 3, 1, 4: load(seed); time.sleep(0.02)")
        assert set(entries(caching, "modules")) == {name_of(image(seed)) for seed in (1, 3, 4)}

    def test_one_over_the_limit_and_a_small_one_are_just_sent(self, caching):
        done = run(caching, "load(1, 4 << 20); load(2, 30_000)")
        assert done.reasons["cuModuleLoadData"] == "3 always"
        assert entries(caching, "modules") == {}

    @pytest.mark.parametrize("damage", [lambda data: b"?" + data[1:], lambda data: data[:1000]])
    def test_a_damaged_entry_is_fetched_again(self, caching, damage):
        entry = caching.folder / "cupatch/modules" / name_of(image(1))
        entry.write_bytes(damage(image(1)))
        assert run(caching, "load(1)").reasons["cuModuleLoadData"] == "2 always, 1 cache miss"
        assert entry.read_bytes() == image(1)

    def test_a_cache_that_stays_locked_is_done_without(self, caching):
        with (caching.folder / "cupatch/modules/total").open("w") as total:
            fcntl.flock(total, fcntl.LOCK_EX)
            run(caching, "load(1)")
        assert entries(caching, "modules") == {}


class TestCopies:
    @pytest.mark.parametrize("size", [MIB + 1, 33 * MIB + 5])
    def test_they_are_sent_once(self, caching, size):
        first, second = (run(caching, f"copy(noise({size}))") for _ in range(2))
        assert size < first.sent < size + OVERHEAD
        assert second.sent < OVERHEAD

    def test_only_the_pieces_that_are_new_or_damaged_are_sent(self, caching):
        size = 8 * MIB + 4096
        run(caching, f"copy(noise({size}))")
        third = random.Random(0).randbytes(size)[4 * MIB : 6 * MIB]
        entries(caching, "copies")[name_of(third)].write_bytes(bytes(2 * MIB))
        done = run(caching, f"copy(b'changed' + noise({size})[7:])")
        assert done.reasons["cuMemcpyHtoD_v2"] == "5 large copy, 2 cache miss"
        assert 4 * MIB < done.sent < 4 * MIB + OVERHEAD

    def test_threads_share_the_cache(self, caching):
        text = """
from concurrent.futures import ThreadPoolExecutor
def work(seed):
    open_context()
    copy(noise(5 << 20, seed % 2))
load(1)
list(ThreadPoolExecutor(4).map(work, range(4)))
"""
        run(caching, text)
        assert run(caching, text).sent < OVERHEAD * 2

    def test_by_default_only_modules_are_kept(self, fake_driver):
        with Server("tcp", fake_driver) as server:
            done = run(server, "load(1); copy(noise(1 << 20))")
            assert done.reasons["cuMemcpyHtoD_v2"] == "1 always"
            assert list(entries(server, "modules")) == [name_of(image(1))]
            assert not (server.folder / "cupatch/copies").exists()
            assert (server.folder / "cupatch/modules").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("server", ["tcp", "tls"], indirect=True)
@pytest.mark.parametrize("arguments", ["text(1 << 20)", "text(9 << 20)", "text(5 << 20), True"])
def test_data_is_compressed_both_ways(server, arguments):
    done = run(server, f"load(1, 40_000); copy({arguments})")
    assert max(done.sent, done.received) < MIB / 4
    assert "the network carries about 1 Mbit/s; large data was compressed." in done.stats


@pytest.mark.parametrize("server", ["tcp"], indirect=True)
def test_pinned_memory_alone_has_the_network_measured(server):
    text = """
host = c_void_p()
assert cuda.cuMemHostAlloc(byref(host), c_size_t(5 << 20), 0) == 0
for value in 1, 2, 3:
    memset(host, value, 5 << 20)
    assert cuda.cuCtxSynchronize() == 0
"""
    done = run(server, text, CUPATCH_SHORTCUTS="none")
    assert 5 * MIB < done.sent < 6 * MIB


def test_without_the_libraries_data_goes_as_it_is(fake_driver, caching, tmp_path):
    for name in ("libzstd.so.1", "libcrypto.so.3", "libcrypto.so.1.1"):
        (tmp_path / name).write_text("not a library")
    path = f"{caching.variables()['LD_LIBRARY_PATH']}:{tmp_path}"
    done = run(caching, "copy(text(1 << 20))", LD_LIBRARY_PATH=path)
    assert min(done.sent, done.received) > MIB
    assert done.reasons["cuMemcpyHtoD_v2"] == "1 always"
    assert "install libzstd on both machines" in done.stats

    (tmp_path / "libcrypto.so.3").unlink()
    with Server("tcp", fake_driver, env={"LD_LIBRARY_PATH": str(tmp_path)}) as server:
        assert run(server, "copy(text(1 << 20))").sent > MIB


def test_a_fast_network_is_left_alone(caching):
    done = run(caching, "load(1); copy(text(1 << 20))", megabits=10_000)
    assert 2 * MIB < done.sent < 2 * MIB + OVERHEAD
    assert not {"cupatchProbe", "cupatchNoteSlowNetwork"} & set(done.reasons)
    assert entries(caching, "modules") == entries(caching, "copies") == {}


@pytest.mark.parametrize("server", ["unix"], indirect=True)
def test_shared_memory_is_left_alone(server):
    assert run(server, "copy(text(1 << 20))").sent > MIB


def test_a_slow_network_is_found_slow(caching, program):
    """A busy machine only makes it slower."""
    network = program(tools.ROOT / "benchmarks/network.c", "-pthread")
    command = [network, "relay", str(caching.port), "0", "50"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
        url = f"tcp://127.0.0.1:{int(relay.stdout.readline())}"
        idle = run(caching, "", megabits="", CUPATCH_REMOTE=url)
        done = run(caching, "copy(text(4 << 20))", megabits="", CUPATCH_REMOTE=url)
    assert idle.sent < OVERHEAD
    assert done.sent < 1.25 * MIB
    assert "large data was compressed" in done.stats


def test_bad_settings(fake_driver, caching):
    done = run(caching, "load(1)", megabits="1G")
    assert "CUPATCH_BANDWIDTH is ignored. Set it to a whole number of Mbit/s" in done.stats
    nowhere = {"XDG_CACHE_HOME": "/dev/null"}
    serve = "serve", "--driver", fake_driver, "--listen", f"unix:{caching.folder}/other"
    refused = tools.cupatch(*serve, "--cache", "1G", env=nowhere, status=1)
    tools.assert_refused(refused, "Set XDG_CACHE_HOME")
    with Server("tcp", fake_driver, env=nowhere) as server:
        assert run(server, "load(1)").reasons["cuModuleLoadData"] == "2 always"
