"""Each of tests/programs/cases is recorded, checked and replayed on the test driver."""

import pytest

from tests.support import cases, recordings, tools
from tests.support.ways import run_natively

# Their kernels wait for the program, which takes the recorder 10 seconds to give up on.
WAITING = [
    "host_and_kernel_poll_each_other",
    "write_arrives_although_other_waits_came_first",
    "one_threads_wait_does_not_block_another",
]
WRITTEN_BY_CALLBACKS = [
    "host_functions_run_in_stream_order",
    "graph_copies_from_and_to_pageable_memory",
]
CONTESTED = "thread_writes_beside_kernels_and_between_rows"
FAULTS = {
    "large_pageable_copies": "out of range: its destination ends",
    "copy_to_freed_memory_fails_at_that_call": "use after free: its destination points at A6",
    "registered_buffer_is_reused": "second free",
}


@pytest.mark.parametrize(
    "name", [n for n in cases.names_in(cases.SOURCES) if n not in [*WAITING, CONTESTED]]
)
def test_case(name, case, fake_driver, on_fake_driver, tmp_path):
    path = tmp_path / "recording"
    done = recordings.record(path, case(name), on_fake_driver)
    assert done.stdout == run_natively(fake_driver, case(name)).stdout
    checked = tools.cupatch("replay", "--dry-run", path, status=int(name in FAULTS))
    if name in FAULTS:
        assert FAULTS[name] in checked.stdout
    else:
        recordings.assert_all_resolved(checked.stdout)
    if name in WRITTEN_BY_CALLBACKS:
        assert "cuLaunchHostFunc is not recorded whole, so a replay may differ" in done.stderr
    else:
        assert tools.cupatch("replay", path, env=on_fake_driver).stdout.endswith("as recorded\n")


def test_kernel_that_waits_for_the_program_is_reported(case, on_fake_driver, tmp_path):
    path = tmp_path / "recording"
    done = recordings.record(path, case(WAITING[0]), on_fake_driver)
    assert "cuLaunchKernel cannot be recorded" in done.stderr
    assert done.stdout.endswith("done\n")
    done = tools.cupatch("replay", path, env=on_fake_driver, status=2)
    tools.assert_refused(done, "stops at call 8 (cuLaunchKernel of wait_for)", "--until 7")


@pytest.mark.parametrize("name", ["constant_data", "pinned_buffer_is_reused", "managed_memory"])
def test_replay_on_a_server(name, server, case, on_fake_driver, tmp_path):
    path = tmp_path / "recording"
    recordings.record(path, case(name), on_fake_driver)
    done = tools.cupatch("replay", "--remote", server.url, path, env=server.credentials)
    assert done.stdout == tools.cupatch("replay", path, env=on_fake_driver).stdout
