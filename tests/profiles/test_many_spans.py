"""A report does not depend on the order of the GPU's spans in the file, nor on their size."""

import json
import random
import struct

import pytest

import cupatch
from cupatch.forwarder.trace import spans
from tests.support import tools

SPAN = struct.Struct("<8s3q16s")


def change_spans(source, target, change):
    """`change` gets all of them as a list, and alters that. Returns the new file's report."""
    content = bytearray(source.read_bytes())
    runs = spans.RUN.finditer(bytes(content))
    places = [at for run in runs for at in range(run.start(), run.end(), SPAN.size)]
    entries = [SPAN.unpack_from(content, at) for at in places]
    change(entries)
    for at, entry in zip(places, entries, strict=True):
        SPAN.pack_into(content, at, *entry)
    target.write_bytes(content)
    return json.loads(tools.cupatch("report", "--json", target).stdout)


def shuffle_nearby(entries):
    chance = random.Random(1)
    entries[:] = [
        entries[i] for i in sorted(range(len(entries)), key=lambda i: i + chance.randrange(3000))
    ]


def test_order_of_spans_does_not_matter(profile, stand_in, tmp_path):
    text = """
cuda.cuCtxGetCurrent(byref(context := c_void_p()))
def launch():
    cuda.cuCtxSetCurrent(context)
    for i in range(70_000): framework.work_in(None, i % 7 + 1)
threads = [threading.Thread(target=launch) for _ in range(2)]
[each.start() for each in threads], launch(), [each.join() for each in threads]
"""
    done = profile(text, env={"CUPATCH_CUPTI": stand_in})
    report = done.report()
    assert (report["kernels"][0]["launches"], report["gpu_ns"]) == (210_001, 840_000_000)
    for change in shuffle_nearby, list.reverse:
        assert change_spans(done.path, tmp_path / "changed", change) == report


@pytest.mark.parametrize("nanoseconds", [(1 << 40) - 1, 5 << 50])
def test_kernel_that_runs_for_days(nanoseconds, profile, stand_in, tmp_path):
    def lengthen(entries):
        header, call_start, start, _, rest = entries[-1]
        entries[-1] = header, call_start, start, start + nanoseconds, rest

    done = profile("\nframework.work_in(None, 5)", env={"CUPATCH_CUPTI": stand_in})
    assert change_spans(done.path, tmp_path / "long", lengthen)["gpu_ns"] == nanoseconds
    assert sum(call.gpu_ns or 0 for call in cupatch.read_trace(tmp_path / "long")) == nanoseconds
