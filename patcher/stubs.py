"""The machine code of a stub, which jumps through its route. common/route.h describes it."""

from __future__ import annotations

import struct

from cupatch.analysis.architectures import AARCH64, X86_64, Architecture

STUB_SIZES = {X86_64: 16, AARCH64: 32}


def stub_code(architecture: Architecture, address: int, route: int) -> bytes:
    write = {X86_64: _x86_64_stub, AARCH64: _aarch64_stub}[architecture]
    return write(address, route)


def _x86_64_stub(address: int, route: int) -> bytes:
    head = bytes.fromhex("f30f1efa 4c8d1d")  # endbr64; lea disp32(%rip), %r11
    tail = bytes.fromhex("41ff23 cccc")  # jmp *(%r11)
    return head + struct.pack("<i", route - (address + len(head) + 4)) + tail


def _aarch64_stub(address: int, route: int) -> bytes:
    # Addresses are below 4 GiB (analysis/elf.py), so adrp reaches all of them.
    pages = (route >> 12) - ((address + 4) >> 12)
    instructions = (
        0xD503245F,  # bti c: a driver that is built with BTI has it enforced in our segment too
        0x90000010 | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5,  # adrp x16, route
        0x91000210 | (route & 0xFFF) << 10,  # add x16, x16, :lo12:route
        0xC8DFFE11,  # ldar x17, [x16]
        0xD61F0220,  # br x17
    )
    return struct.pack("<5I", *instructions).ljust(STUB_SIZES[AARCH64], b"\0")
