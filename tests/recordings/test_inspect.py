"""`cupatch extract` and `cupatch diff`."""

import json
import struct

import lz4.block
import pytest
import zstandard

from cupatch.forwarder.recording.format.reader import Recording
from cupatch.forwarder.recording.inspect.diff import compare
from cupatch.forwarder.recording.inspect.kernel_arguments import parameter_types
from tests.support import recordings, tools

CUBIN, PTX = b"\x7fELF" + b"code" * 99, b".version 8.0\n// add\n" * 9


def member(kind, target, content, packed=None, flags=0):
    padded = (packed or content) + bytes(-len(packed or content) % 8)
    sizes = (len(packed), len(content)) if packed else (0, 0)
    return (
        struct.pack(
            "<HHIQI8xI8xQ8xQ", kind, 0x101, 64, len(padded), sizes[0], target, flags, sizes[1]
        )
        + padded
    )


def fatbin(*members):
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, sum(map(len, members))) + b"".join(members)


def test_modules_and_a_launchs_arguments(recording, tmp_path):
    done = tools.cupatch("extract", recording, "-o", tmp_path / "out", "--launch", 13)
    assert sorted(done.stdout.splitlines()) == sorted(map(str, (tmp_path / "out").iterdir()))
    assert (tmp_path / "out/module-4.ptx").read_text() == "// add, scale\n"
    assert (tmp_path / "out/launch-13.argument-2.bin").read_bytes() == b"\5\0\0\0"
    launch = json.loads((tmp_path / "out/launch-13.json").read_text())
    assert (launch["schema"], launch["kernel"], launch["modules"]) == (1, "add", ["module-4.ptx"])
    assert [argument["pointers"] for argument in launch["arguments"]] == [
        [{"at": 0, "allocation": "A11", "offset": 16, "size": 256}],
        [],
        [],
    ]


def test_fatbins_are_unpacked(record_script, tmp_path):
    good = fatbin(
        member(2, 80, CUBIN),
        member(2, 90, CUBIN, zstandard.compress(CUBIN), 0x8011),
        member(1, 90, PTX, lz4.block.compress(PTX, store_size=False), 0x2011),
    )
    bad = fatbin(member(2, 90, CUBIN, b"not packed", 0x8011))
    path, _ = record_script(
        f"for image in {[good, good, bad]}:\n    cuda.cuModuleLoadFatBinary(byref(module), image)"
    )
    done = tools.cupatch("extract", path, "-o", tmp_path / "out")
    assert "module-7.fatbin is not all unpacked" in done.stderr
    assert {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()} == {
        "module-4.ptx": b"add",
        "module-5.fatbin": good,
        "module-5.sm_80.cubin": CUBIN,
        "module-5.sm_90.cubin": CUBIN,
        "module-5.compute_90.ptx": PTX,
        "module-7.fatbin": bad,
    }


def test_extract_writes_only_in_an_empty_folder(recording, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/module-4.ptx").symlink_to(tmp_path / "outside")
    tools.assert_refused(
        tools.cupatch("extract", recording, "-o", tmp_path / "out", status=1), "not empty"
    )
    for number, fragment in ((12, "call 12 (cuMemcpyHtoD_v2) has no"), (99, "no call 99")):
        done = tools.cupatch(
            "extract", recording, "-o", tmp_path / "new", "--launch", number, status=1
        )
        tools.assert_refused(done, fragment)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_two_runs_agree(recording, recording_of):
    again = recording_of(key="again")
    assert tools.cupatch("show", recording).stdout != tools.cupatch("show", again).stdout
    assert tools.cupatch("diff", recording, again).stdout == "They agree, in 18 calls.\n"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((6,), "after 12 calls: the kernel's argument 2 differs: 05000000 and 06000000"),
        ((5, 1), "after 11 calls: the data sent differs at byte 9"),
        ((5, 0, 2), "after 17 calls: the function differs"),
    ],
)
def test_where_they_part(arguments, expected, recording, recording_of):
    first, *calls = tools.cupatch(
        "diff", recording, recording_of(*arguments), status=1
    ).stdout.splitlines()
    assert first == f"They part {expected}."
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("launch('scale', a)", "launch('scale', b)", "argument 0 points elsewhere"),
        ("", "allocate(8)", "only one of them makes this call"),
        ("allocate(8)", "allocate(9)", "bytesize differs"),
    ],
)
def test_other_partings(ours, theirs, expected, record_script):
    start = "a, b = allocate(16), allocate(16)\n"
    paths = [record_script(start + text, name)[0] for text, name in ((ours, "a"), (theirs, "b"))]
    assert expected in tools.cupatch("diff", *paths, status=1).stdout


def test_threads_and_polls_may_take_any_turns(case, on_fake_driver, tmp_path):
    for name in "ab":
        recordings.record(
            tmp_path / name, case("read_never_overtakes_another_threads_launch"), on_fake_driver
        )
    assert tools.cupatch("diff", tmp_path / "a", tmp_path / "b").stdout.startswith("They agree,")


def test_any_thread_may_let_go_of_a_module(record_script):
    text = """
import threading
context = c_void_p()
cuda.cuCtxGetCurrent(byref(context))
unload = lambda: cuda.cuCtxSetCurrent(context) or cuda.cuModuleUnload(module)
%s
allocate(8)
"""
    ways = {
        "a": "unload()",
        "b": "(thread := threading.Thread(target=unload)).start(); thread.join()",
    }
    paths = [record_script(text % way, name)[0] for name, way in ways.items()]
    assert tools.cupatch("diff", *paths).stdout.startswith("They agree")


def test_types_come_from_a_kernels_name():
    name = "void at::run<4, {lambda(float, int)#1}>(int, std::array<char*, 2ul>, float const*)"
    assert parameter_types(name) == ["int", "std::array<char*, 2ul>", "float const*"]
    assert parameter_types("add") == []


LAUNCH_EX = """
import struct
a, kernel = allocate(8), c_void_p()
cuda.cuModuleGetFunction(byref(kernel), module, b"mix")
def mix(padding=0, inside=0, number=0, grid=1):
    config = struct.pack("8I16xII", grid, 1, 1, 1, 1, 1, 0, padding, 0, padding)
    values = c_char(), (c_uint64 * 40)(inside), c_short(number), c_double(), a
    cuda.cuLaunchKernelEx(config, kernel, (c_void_p * 5)(*map(addressof, values)), None)
"""


def test_padding_hides_no_later_difference(record_script):
    def outcome_beside(text):
        outcome = compare(plain, Recording(str(record_script(LAUNCH_EX + text)[0])))
        return outcome.compared, *(each and each.what for each in (outcome.doubt, outcome.parting))

    plain = Recording(str(record_script(LAUNCH_EX + "mix(); mix(); mix()", "plain")[0]))
    assert outcome_beside("mix(7); mix(7); mix(7, grid=2)") == (8, None, "config differs")
    assert outcome_beside("mix(inside=1); mix(inside=2); mix(inside=3, number=1)") == (
        8,
        "the kernel's argument 1 differs: at byte 0",
        "the kernel's argument 2 differs: 0000 and 0100",
    )


def test_buffer_that_a_framework_put_elsewhere_parts_nothing(record_script):
    text = """
scratch = c_uint64(allocate(1024).value + {})
cuda.cuMemcpyHtoD_v2(scratch, b"four", 4)
launch("add", scratch, c_int(1), c_int(1))
cuda.cuMemcpyDtoH_v2(byref(c_int()), scratch, 4)
"""
    paths = [str(record_script(text.format(offset), str(offset))[0]) for offset in (0, 256)]
    outcome = compare(*map(Recording, paths))
    assert (outcome.compared, outcome.doubt.what, outcome.parting) == (9, "dstDevice differs", None)


def test_data_that_came_back_is_named_by_its_last_user(record_script):
    text = 'launch("vary", a := allocate(8)); cuda.cuMemcpyDtoH_v2(byref(c_long()), a, 8)'
    outcome = compare(*(Recording(str(record_script(text, name)[0])) for name in "ab"))
    assert recordings.without_lines(outcome.parting.what) == (
        "the data that came back differs within bytes 0 to 7, last used by call 7 (cuLaunchKernel "
        "of vary)"
    )
