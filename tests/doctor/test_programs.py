"""Each finding about a program, checked against what the loader then does with it."""

import os
import shutil
import struct
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from cupatch.doctor.program import examine_program
from tests.support import tools

NOBODY = 65534


@contextmanager
def as_nobody():
    os.setresuid(NOBODY, NOBODY, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


@pytest.fixture
def public_cat():
    if os.getuid() != 0:
        pytest.skip("this test needs root, to act as another user")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(shutil.copy(shutil.which("cat"), folder))


@pytest.mark.parametrize("privilege", [None, "setuid", "setgid", "capabilities"])
def test_privileged_program(privilege, public_cat):
    if privilege == "capabilities":
        permits_raw_sockets = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
        os.setxattr(public_cat, "security.capability", permits_raw_sockets)
    elif privilege:
        os.chown(public_cat, 1, 1)
        public_cat.chmod(0o4755 if privilege == "setuid" else 0o2755)
    with as_nobody():
        finding, _ = examine_program(str(public_cat))
    done = tools.run([public_cat], {"LD_AUDIT": "/missing.so"}, user=NOBODY)
    obeys = "/missing.so" in done.stderr
    assert obeys == (privilege is None)
    assert finding.id == ("program" if obeys else "privileged-program")
    assert (privilege or "obeys") in finding.message


def test_unreadable_program(public_cat):
    public_cat.chmod(0o711)
    with as_nobody():
        assert examine_program(str(public_cat))[0].id == "unreadable-program"


def test_static_program_behind_a_script(doctor, program, ailing_driver, tmp_path):
    static = program("empty.c", "-static")
    (script := tmp_path / "train").write_text(f"#!/usr/bin/env -S A=b {static.name} -u\n")
    script.chmod(0o755)
    search = {"PATH": f"{static.parent}:{tmp_path}", "LD_LIBRARY_PATH": ailing_driver.parent}
    found = doctor("train", env=search)
    assert found.problems == {"static-program": "error"}
    assert found("static-program")["subject"] == str(static)


def test_program_for_another_libc(program):
    musl = program("empty.c", "-Wl,--dynamic-linker=/lib/ld-musl.so.1")
    assert examine_program(str(musl))[0].id == "foreign-program"


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (None, "no-program"),
        (b"#!/no/such/python\n", "no-program"),
        (b"#!SELF\n", "no-program"),
        (b"#!\n", "no-program"),
        (b"#!/bin/\0sh\n", "no-program"),
        (b"", "foreign-program"),
        (b"\x7fELF\x01" + b"\xff" * 300, "foreign-program"),
        (b"\x7fELF\x02\x01" + b"\xff" * 300, "foreign-program"),
    ],
)
def test_what_cannot_run(content, name, tmp_path):
    file = tmp_path / "p"
    if content is not None:
        file.write_bytes(content.replace(b"SELF", bytes(file)))
        file.chmod(0o755)
    finding, executable = examine_program(str(file))
    assert (finding.id, executable) == (name, None)


def test_program_is_not_run(doctor, ailing_driver, tmp_path):
    (script := tmp_path / "train").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    script.chmod(0o755)
    found = doctor(script, env={"LD_LIBRARY_PATH": ailing_driver.parent})
    assert (found("program")["subject"], os.listdir(tmp_path)) == ("/bin/sh", ["train"])
