"""Disassembles an image's code on demand, a block at a time."""

from __future__ import annotations

from typing import NamedTuple

import capstone

from cupatch.analysis.architectures import AARCH64, X86_64
from cupatch.analysis.elf import Image

_BLOCK_BYTES = 96
_CAPSTONE_MODES = {
    X86_64: (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    AARCH64: (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}


class Instruction(NamedTuple):
    address: int
    size: int
    mnemonic: str
    operand_text: str
    """Capstone's own operand objects cost twenty times as much as parsing this."""

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def operation(self) -> str:
        """The mnemonic without prefixes such as `notrack` and `bnd`."""
        return self.mnemonic.rpartition(" ")[2]


class Decoder:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._capstone = capstone.Cs(*_CAPSTONE_MODES[image.architecture])
        self._decoded: dict[int, Instruction] = {}

    def at(self, address: int) -> Instruction | None:
        """The instruction at an address, or None where there is no valid code."""
        if address not in self._decoded and self._image.is_code(address):
            code = self._image.read_up_to(address, _BLOCK_BYTES)
            for fields in self._capstone.disasm_lite(code, address) if code else ():
                self._decoded[fields[0]] = Instruction._make(fields)
        return self._decoded.get(address)
