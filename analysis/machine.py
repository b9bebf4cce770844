"""Tracks where a function's arguments go along one path through its code (System V x86-64)."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from cupatch.analysis.x86 import Instruction, Memory, Operand, Register

ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_CALL_CLOBBERED = (*ARGUMENT_REGISTERS, "rax", "r10", "r11")
_WORD = 8

_MOVES = frozenset(
    "mov movabs movzx movsx movsxd movd movq movss movsd movaps movups movapd movupd "
    "movdqa movdqu vmovd vmovq vmovss vmovsd vmovaps vmovups vmovdqa vmovdqu".split()
)
_WITHOUT_EFFECT = frozenset("nop endbr64 cmp test bt vzeroupper lfence".split())
_CHANGING_FIRST_OPERAND = frozenset(
    "add adc sub sbb and or xor not neg inc dec shl shr sar rol ror pxor xorps".split()
)


class Origin(Enum):
    ARGUMENT = auto()  # number: its position, from 0
    CONSTANT = auto()  # number: its value
    STACK_ADDRESS = auto()  # number: bytes from the stack pointer at entry
    IMAGE_ADDRESS = auto()  # number: the address
    IMAGE_WORD = auto()  # number: the address that it was loaded from
    FORWARDED_RESULT = auto()


class Value(NamedTuple):
    origin: Origin
    number: int = 0


def _entry_registers() -> dict[str, Value]:
    arguments = {name: Value(Origin.ARGUMENT, i) for i, name in enumerate(ARGUMENT_REGISTERS)}
    return {**arguments, "rsp": Value(Origin.STACK_ADDRESS, 0)}


@dataclass
class Machine:
    """Registers and stack words whose contents are known; the others are absent."""

    registers: dict[str, Value] = field(default_factory=_entry_registers)
    stack: dict[int, Value | None] = field(default_factory=dict)
    arguments_read: frozenset[int] = frozenset()

    def copy(self) -> Machine:
        return replace(self, registers=dict(self.registers), stack=dict(self.stack))

    def snapshot(self) -> Hashable:
        """Equal for two machines that must go on alike, which is how a loop is seen to end."""
        return frozenset(self.registers.items()), frozenset(self.stack.items()), self.arguments_read

    def execute(self, instruction: Instruction) -> bool:
        """Apply an instruction that does not branch. False if its effect is not known."""
        operation = instruction.operation
        if operation in _WITHOUT_EFFECT:
            return True
        operands, end = instruction.operands, instruction.end
        if operation in _MOVES and len(operands) == 2:
            self._write(operands[0], self.read(operands[1], end), end)
        elif operation == "lea" and isinstance(operands[1], Memory):
            self._write(operands[0], self._address(operands[1], end), end)
        elif operation == "push":
            value = self.read(operands[0], end)
            self.move_stack(-_WORD)
            self._write(Memory("rsp", 0, _WORD), value, end)
        elif operation == "pop":
            self._pop(operands[0])
        elif operation == "leave":
            self._write(Register("rsp", _WORD), self.registers.get("rbp"), end)
            self._pop(Register("rbp", _WORD))
        elif (
            operation in _CHANGING_FIRST_OPERAND
            or operation.startswith(("set", "cmov"))
            or (operation == "imul" and len(operands) > 1)
        ):
            self._write(operands[0], self._compute(operation, operands, end), end)
        else:
            return False
        return True

    def _compute(self, operation: str, operands: list[Operand], end: int) -> Value | None:
        if operation == "xor" and operands[0] == operands[1]:
            return Value(Origin.CONSTANT, 0)
        values = [self.read(operand, end) for operand in operands]
        left, right = values[0], operands[-1]
        sign = {"add": 1, "sub": -1}.get(operation)
        if sign and left and left.origin is Origin.STACK_ADDRESS and isinstance(right, int):
            return Value(left.origin, left.number + sign * right)
        return None

    def move_stack(self, distance: int) -> None:
        if top := self.registers.get("rsp"):
            self.registers["rsp"] = Value(top.origin, top.number + distance)

    def _pop(self, destination: Operand) -> None:
        value = self.read(Memory("rsp", 0, _WORD), 0)
        self.move_stack(_WORD)
        self._write(destination, value, 0)

    def _address(self, memory: Memory, end: int) -> Value | None:
        for name in memory.registers:
            self.read(Register(name, _WORD), end)
        if memory.base == "rip":
            return Value(Origin.IMAGE_ADDRESS, end + memory.displacement)
        base = self.registers.get(memory.base or "")
        if base and base.origin in (Origin.STACK_ADDRESS, Origin.IMAGE_ADDRESS):
            return Value(base.origin, base.number + memory.displacement)
        return None

    def _stack_word(self, position: int) -> Value | None:
        if position in self.stack or position < _WORD or position % _WORD:
            return self.stack.get(position)
        return Value(Origin.ARGUMENT, len(ARGUMENT_REGISTERS) + position // _WORD - 1)

    def read(self, operand: Operand, end: int) -> Value | None:
        """An operand's value; `end` is the address after its instruction."""
        if isinstance(operand, int):
            return Value(Origin.CONSTANT, operand)
        if isinstance(operand, Register):
            value = self.registers.get(operand.name)
        elif (address := self._address(operand, end)) is None:
            return None
        elif address.origin is Origin.IMAGE_ADDRESS:
            return Value(Origin.IMAGE_WORD, address.number) if operand.width == _WORD else None
        else:
            value = self._stack_word(address.number)
        if value and value.origin is Origin.ARGUMENT:
            self.arguments_read |= {value.number}
        return value

    def _write(self, operand: Operand, value: Value | None, end: int) -> None:
        if isinstance(operand, Register):
            if value is None:
                self.registers.pop(operand.name, None)
            else:
                self.registers[operand.name] = value
        elif isinstance(operand, Memory):
            address = self._address(operand, end)
            if address and address.origin is Origin.STACK_ADDRESS:
                self.stack[address.number] = value

    def return_from_call(self, result: Value | None) -> None:
        for name in _CALL_CLOBBERED:
            self.registers.pop(name, None)
        if result:
            self.registers["rax"] = result

    def passes_arguments_on(self, *, by_jump: bool) -> bool:
        """Whether a jump or call from here gives its destination this function's arguments.

        The file does not say how many there are, and the registers past the last are scratch. So
        each argument that was used must be back in its place, and the first must not be a new one.
        """
        top = self.registers.get("rsp")
        if not top or top.origin is not Origin.STACK_ADDRESS or (by_jump and top.number != 0):
            return False
        first = self.registers.get(ARGUMENT_REGISTERS[0])
        if first and first != Value(Origin.ARGUMENT, 0) and first.origin is not Origin.IMAGE_WORD:
            return False
        stack_arguments = top.number + (_WORD if by_jump else 0)
        return all(
            self._outgoing(position, stack_arguments) == Value(Origin.ARGUMENT, position)
            for position in self.arguments_read
        )

    def _outgoing(self, position: int, stack_arguments: int) -> Value | None:
        if position < len(ARGUMENT_REGISTERS):
            return self.registers.get(ARGUMENT_REGISTERS[position])
        return self._stack_word(stack_arguments + (position - len(ARGUMENT_REGISTERS)) * _WORD)
