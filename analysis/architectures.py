"""The processors whose drivers cupatch reads."""

from __future__ import annotations

import os
from typing import NamedTuple


class Architecture(NamedTuple):
    name: str
    """As `uname -m` has it."""
    elf_machine: int
    largest_page: int
    """A library must suit every page size that a kernel may use."""
    relative_relocation: int
    absolute_relocation: int
    got_relocation: int


X86_64 = Architecture("x86_64", 62, 4 << 10, 8, 1, 6)
AARCH64 = Architecture("aarch64", 183, 64 << 10, 1027, 257, 1025)

BY_NAME = {architecture.name: architecture for architecture in (X86_64, AARCH64)}
BY_ELF_MACHINE = {architecture.elf_machine: architecture for architecture in BY_NAME.values()}
HOST = BY_NAME[os.uname().machine]
