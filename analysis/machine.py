"""Tracks where a function's arguments go along one path through its code.

What instructions do, and the calling convention, come from `x86.py` and `aarch64.py`.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable
from enum import Enum, auto
from typing import ClassVar, NamedTuple, Self

from cupatch.analysis.decoder import Instruction

WORD = 8


class Origin(Enum):
    ARGUMENT = auto()  # number: its position, from 0
    ARGUMENT_CONTENT = auto()  # number: its position; offset: of the word that it points at
    CONSTANT = auto()  # number: its value
    STACK_ADDRESS = auto()  # number: bytes from the stack pointer at entry
    IMAGE_PAGE = auto()  # number: the upper part of an address that is still being put together
    IMAGE_ADDRESS = auto()  # number: the address
    IMAGE_WORD = auto()  # number: the address that it was loaded from
    FORWARDED_RESULT = auto()


class Value(NamedTuple):
    origin: Origin
    number: int = 0
    offset: int = 0


class Transfer(Enum):
    """The ways in which an instruction can leave the straight line."""

    RETURN = auto()
    TRAP = auto()
    CALL = auto()
    JUMP = auto()
    CONDITIONAL_JUMP = auto()


def displaced(address: Value | None, distance: int) -> Value | None:
    """An address plus a number. None for anything that is not a known address."""
    if address and address.origin is Origin.STACK_ADDRESS:
        return Value(Origin.STACK_ADDRESS, address.number + distance)
    if address and address.origin in (Origin.IMAGE_PAGE, Origin.IMAGE_ADDRESS):
        return Value(Origin.IMAGE_ADDRESS, address.number + distance)
    return None


class Machine(ABC):
    """Registers and stack words whose contents are known; the others are absent."""

    ARGUMENT_REGISTERS: ClassVar[tuple[str, ...]]
    CALL_CLOBBERED: ClassVar[tuple[str, ...]]
    RESULT_REGISTER: ClassVar[str]
    STACK_POINTER: ClassVar[str]
    RETURN_ADDRESS_BYTES: ClassVar[int]
    """What a call pushes."""

    def __init__(self) -> None:
        self.registers = {
            name: Value(Origin.ARGUMENT, position)
            for position, name in enumerate(self.ARGUMENT_REGISTERS)
        }
        self.registers[self.STACK_POINTER] = Value(Origin.STACK_ADDRESS, 0)
        self.stack: dict[int, Value | None] = {}
        self.arguments_read: frozenset[int] = frozenset()

    @abstractmethod
    def transfer(self, instruction: Instruction) -> Transfer | None:
        """None for an instruction that `execute` is for."""

    @abstractmethod
    def destination(self, instruction: Instruction) -> int | Value | None:
        """Where a jump or a call leads: an address if it is direct, or else the pointer's value."""

    @abstractmethod
    def execute(self, instruction: Instruction) -> bool:
        """Apply an instruction that does not branch. False if its effect is not known."""

    def copy(self) -> Self:
        other = copy.copy(self)
        other.registers, other.stack = dict(self.registers), dict(self.stack)
        return other

    def snapshot(self) -> Hashable:
        """Equal for two machines that must go on alike, which is how a loop is seen to end."""
        return frozenset(self.registers.items()), frozenset(self.stack.items()), self.arguments_read

    def read_register(self, name: str) -> Value | None:
        return self._note_read(self.registers.get(name))

    def write_register(self, name: str, value: Value | None) -> None:
        if value is None:
            self.registers.pop(name, None)
        else:
            self.registers[name] = value

    def load(self, address: Value | None, width: int) -> Value | None:
        if address is None:
            return None
        if address.origin is Origin.IMAGE_ADDRESS:
            return Value(Origin.IMAGE_WORD, address.number) if width == WORD else None
        return self._note_read(self._stack_word(address.number))

    def store(self, address: Value | None, value: Value | None) -> None:
        if address and address.origin is Origin.STACK_ADDRESS:
            self.stack[address.number] = value

    def _note_read(self, value: Value | None) -> Value | None:
        if value and value.origin is Origin.ARGUMENT:
            self.arguments_read |= {value.number}
        return value

    def _stack_word(self, position: int) -> Value | None:
        distance = position - self.RETURN_ADDRESS_BYTES
        if position in self.stack or distance < 0 or distance % WORD:
            return self.stack.get(position)
        return Value(Origin.ARGUMENT, len(self.ARGUMENT_REGISTERS) + distance // WORD)

    def move_stack(self, distance: int) -> None:
        if top := self.registers.get(self.STACK_POINTER):
            self.registers[self.STACK_POINTER] = Value(top.origin, top.number + distance)

    def return_from_call(self, result: Value | None) -> None:
        for name in self.CALL_CLOBBERED:
            self.registers.pop(name, None)
        self.write_register(self.RESULT_REGISTER, result)

    def passes_arguments_on(self, *, by_jump: bool) -> bool:
        """Whether a jump or call from here gives its destination this function's arguments.

        The file does not say how many there are, and the registers past the last are scratch. So
        each argument that was used must be back in its place, and the first must not be a new one.
        """
        top = self.registers.get(self.STACK_POINTER)
        if not top or top.origin is not Origin.STACK_ADDRESS or (by_jump and top.number != 0):
            return False
        first = self.registers.get(self.ARGUMENT_REGISTERS[0])
        is_scratch = not first or first.origin in (Origin.IMAGE_WORD, Origin.IMAGE_PAGE)
        if not is_scratch and not self.is_argument(first, 0):
            return False
        stack_arguments = top.number + (self.RETURN_ADDRESS_BYTES if by_jump else 0)
        return all(
            self.is_argument(self._outgoing(position, stack_arguments), position)
            for position in self.arguments_read
        )

    def is_argument(self, value: Value | None, position: int) -> bool:
        """Whether a callee that is given this value has the argument at that position."""
        return value == Value(Origin.ARGUMENT, position)

    def _outgoing(self, position: int, stack_arguments: int) -> Value | None:
        if position < len(self.ARGUMENT_REGISTERS):
            return self.registers.get(self.ARGUMENT_REGISTERS[position])
        return self._stack_word(stack_arguments + (position - len(self.ARGUMENT_REGISTERS)) * WORD)
