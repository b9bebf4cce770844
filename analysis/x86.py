"""Decodes x86-64 instructions into the few operand forms that the flow analysis follows."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

import capstone

from cupatch.analysis.elf import Image

_BLOCK_BYTES = 96
_WIDTHS = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16, "ymmword": 32}
_MEMORY = re.compile(r"(?:(\w+) ptr )?(\w+:)?\[(.*)\]")
_BASE_AND_DISPLACEMENT = re.compile(r"(\w+)(?: ([+-]) (0x[0-9a-f]+|\d+))?")
_NUMBER = re.compile(r"-?(0x[0-9a-f]+|\d+)")


class Register(NamedTuple):
    name: str
    """The 64-bit register that this one is part of."""
    width: int


class Memory(NamedTuple):
    base: str | None
    """None where the address needs an index or a segment."""
    displacement: int
    width: int
    registers: tuple[str, ...] = ()
    """All that the address is computed from."""


Operand = Register | Memory | int


def _general_registers() -> dict[str, Register]:
    families = [(f"r{x}x", f"e{x}x", f"{x}x", f"{x}l", f"{x}h") for x in "abcd"]
    families += [(f"r{x}", f"e{x}", x, f"{x}l", f"{x}l") for x in ("si", "di", "bp", "sp")]
    families += [(f"r{n}", f"r{n}d", f"r{n}w", f"r{n}b", f"r{n}b") for n in range(8, 16)]
    return {
        name: Register(family[0], width)
        for family in families
        for name, width in zip(family, (8, 4, 2, 1, 1), strict=True)
    }


_REGISTERS = _general_registers()


@lru_cache(maxsize=8192)
def _parse_operand(text: str) -> Operand:
    if memory := _MEMORY.fullmatch(text):
        width_name, segment, expression = memory.groups()
        width = _WIDTHS.get(width_name, 8)
        simple = _BASE_AND_DISPLACEMENT.fullmatch(expression)
        words = re.findall(r"\w+", expression)
        registers = tuple(_REGISTERS[word].name for word in words if word in _REGISTERS)
        if segment or not simple:
            return Memory(None, 0, width, registers)
        base, sign, distance = simple.groups()
        return Memory(base, int(sign + distance, 0) if sign else 0, width, registers)
    if _NUMBER.fullmatch(text):
        return int(text, 0)
    return _REGISTERS.get(text) or Register(text, 16)


class Instruction(NamedTuple):
    address: int
    size: int
    mnemonic: str
    operand_text: str

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def operation(self) -> str:
        """The mnemonic without prefixes such as `notrack` and `bnd`."""
        return self.mnemonic.rpartition(" ")[2]

    @property
    def operands(self) -> list[Operand]:
        # Capstone's own operand objects cost twenty times as much as parsing its text.
        return [_parse_operand(text) for text in self.operand_text.split(", ") if text]


class Decoder:
    """Disassembles an image's code on demand, a block at a time."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._capstone = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        self._decoded: dict[int, Instruction] = {}

    def at(self, address: int) -> Instruction | None:
        """The instruction at an address, or None where there is no valid code."""
        if address not in self._decoded and self._image.is_code(address):
            code = self._image.read_up_to(address, _BLOCK_BYTES)
            for fields in self._capstone.disasm_lite(code, address) if code else ():
                self._decoded[fields[0]] = Instruction._make(fields)
        return self._decoded.get(address)
