"""A stored profile: its report, its exports, and damage to it."""

import gzip
import json
import os
import warnings
from contextlib import suppress

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

import cupatch
from cupatch.errors import TraceError
from cupatch.forwarder.library.reading import open_profiles
from cupatch.forwarder.trace.profile.analysis import report_on
from cupatch.forwarder.trace.profile.page import page
from cupatch.forwarder.trace.profile.tables import as_text
from tests.support import tools

STORED = tools.ROOT / "tests/stored"
SCRIPT = "/home/user/steps.py"
# Its native frames are in libraries that this machine need not have.
pytestmark = pytest.mark.filterwarnings("ignore:.*frames lack names")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "profile"
    path.write_bytes(gzip.decompress((STORED / "trace-2.gz").read_bytes()))
    return path


def test_version_2_still_opens(stored):
    def facts(call):
        frames = [[f.library, f.address] if f.library else str(f) for f in call.stack]
        return [str(call), frames, call.ranges, [span[:4] for span in call.gpu_spans]]

    text = "".join(f"{json.dumps(facts(call))}\n" for call in cupatch.read_trace(stored))
    assert text == gzip.decompress((STORED / "trace-2.jsonl.gz").read_bytes()).decode()


def test_summary_counts_the_calls_that_have_stacks(stored):
    rows = [line.split() for line in tools.cupatch("show", "-c", stored).stdout.splitlines()]
    assert [r[3:] for r in rows if "31" in r][:2] == [["31", "cuLaunchKernel"], ["31", "work"]]


def test_ranks_add_up(stored, tmp_path):
    (tmp_path / "copy").write_bytes(stored.read_bytes())
    one, two = (
        report_on(open_profiles(files)) for files in ([stored], [stored, tmp_path / "copy"])
    )
    assert (two.gpu_ns, two.kernels["work"].calls, len(two.memory)) == (2 * one.gpu_ns, 62, 2)
    assert two.busy_share == one.busy_share


def test_findings_that_cost_little_are_left_out(stored):
    report = report_on(open_profiles([stored]))
    shown = report.to_json()["findings"]
    assert ("pageable_copy", SCRIPT, 16) in [(f["id"], f["file"], f["line"]) for f in shown]
    assert min(finding["ns"] for finding in shown) > report.steady_ns / 100
    report.steady_ns = 0
    assert len(report.findings) > len(shown)


def test_timeline_has_the_stream_and_an_arrow_for_each_span(stored, tmp_path):
    tools.cupatch("export", "-o", tmp_path / "timeline", stored)
    packets = Trace.FromString((tmp_path / "timeline").read_bytes()).packet
    (stream,) = (p.track_descriptor for p in packets if p.track_descriptor.name)
    work = [p for p in packets if p.track_event.track_uuid == stream.uuid]
    calls = [call for call in cupatch.read_trace(stored) if call.gpu_spans]
    assert stream.name == "GPU 0, default stream"
    kinds = [TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END]
    assert [p.track_event.type for p in work] == kinds * 51
    times = [p.timestamp for p in work]
    assert times == sorted(times)
    durations = [end - start for start, end in zip(times[::2], times[1::2], strict=True)]
    assert durations == [call.gpu_ns for call in calls]
    origins = {flow: p.timestamp for p in packets for flow in p.track_event.flow_ids}
    arrows = [origins[flow] for p in work for flow in p.track_event.terminating_flow_ids]
    assert arrows == [call.start_ns for call in calls]


def test_folded_stacks_and_json_lines(stored, tmp_path):
    tools.cupatch("export", "-o", tmp_path / "stacks.folded", stored)
    rows = [line.rpartition(" ") for line in (tmp_path / "stacks.folded").read_text().splitlines()]
    stack, _, nanoseconds = max(rows, key=lambda row: int(row[2]))
    assert stack.startswith(f"<module> ({SCRIPT}:24);step ({SCRIPT}:17);")
    assert (stack.rpartition(";")[2], nanoseconds) == ("work", "60000000")

    text = tools.cupatch("export", "--format", "jsonl", "-e", "launch", stored).stdout
    launch = json.loads(text.splitlines()[1])
    assert (launch["ranges"], launch["stack"][1]["line"]) == (["run", "forward"], 12)
    assert launch["gpu_spans"][0]["duration_ns"] == 3_000_000


def test_refusals(stored, tmp_path):
    (trace := tmp_path / "trace").write_bytes(gzip.decompress((STORED / "trace-1.gz").read_bytes()))
    for command in ["report"], ["export", "--format", "folded"]:
        tools.assert_refused(tools.cupatch(*command, trace, status=1), "not a profile")
    tools.assert_refused(tools.cupatch("report", "--html", stored, stored, status=1), "an input")
    tools.assert_refused(tools.cupatch("report", "--html", trace, stored, status=1), "is a trace")


@seed(2026)
@settings(max_examples=60, deadline=None, database=None)
@given(st.data())
def test_cut_or_damaged(stored, data):
    # Other libraries' names would each take a process to look up.
    whole = stored.read_bytes().replace(b"/usr/", b"/not/")
    chunks = [at for at in range(0, len(whole), 4096) if whole.startswith(b"CHNK", at)]
    place = data.draw(st.sampled_from(chunks)) + data.draw(st.integers(1, 4000))
    junk = data.draw(st.binary(max_size=8))
    path = stored.with_name(f"changed-{os.getpid()}")
    path.write_bytes(whole[:place] + junk + whole[place + len(junk) :] * bool(junk))
    with warnings.catch_warnings(action="ignore"), suppress(TraceError):
        report = report_on(open_profiles([path]))
        assert as_text(report, 9, False).replace("\n", "").isprintable()
        assert page(report)
        assert json.dumps(report.to_json())


@pytest.mark.parametrize(("options", "count"), [([], 0), (["--all-calls"], 3)])
def test_queries_about_the_context_are_traced_on_request(options, count, profile):
    queries = "cuda.cuCtxGetDevice(byref(c_int())), cuda.cuCtxGetCurrent(byref(c_void_p()))"
    profiled = profile(f"\nfor _ in range(3): {queries}", *options)
    functions = [call.function for call in cupatch.read_trace(*profiled.files)]
    assert functions.count("cuCtxGetDevice") == functions.count("cuCtxGetCurrent") == count
    assert "cuLaunchKernel" in functions
