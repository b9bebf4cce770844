"""What x86-64 instructions do to a function's arguments, under the System V calling convention."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from cupatch.analysis.decoder import Instruction
from cupatch.analysis.machine import WORD, Machine, Origin, Transfer, Value, displaced

_TRANSFERS = {
    "ret": Transfer.RETURN,
    "call": Transfer.CALL,
    "jmp": Transfer.JUMP,
    **dict.fromkeys(("ud2", "hlt", "int3"), Transfer.TRAP),
}
_MOVES = frozenset(
    "mov movabs movzx movsx movsxd movd movq movss movsd movaps movups movapd movupd "
    "movdqa movdqu vmovd vmovq vmovss vmovsd vmovaps vmovups vmovdqa vmovdqu".split()
)
_WITHOUT_EFFECT = frozenset("nop endbr64 cmp test bt vzeroupper lfence".split())
_CHANGING_FIRST_OPERAND = frozenset(
    "add adc sub sbb and or xor not neg inc dec shl shr sar rol ror pxor xorps".split()
)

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


def _operands(instruction: Instruction) -> list[Operand]:
    return [_parse_operand(text) for text in instruction.operand_text.split(", ") if text]


class X86Machine(Machine):
    ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
    CALL_CLOBBERED = (*ARGUMENT_REGISTERS, "rax", "r10", "r11")
    RESULT_REGISTER = "rax"
    STACK_POINTER = "rsp"
    RETURN_ADDRESS_BYTES = WORD

    def transfer(self, instruction: Instruction) -> Transfer | None:
        operation = instruction.operation
        other = Transfer.CONDITIONAL_JUMP if operation.startswith("j") else None
        return _TRANSFERS.get(operation, other)

    def destination(self, instruction: Instruction) -> int | Value | None:
        first = _operands(instruction)[0]
        return first if isinstance(first, int) else self._read(first, instruction.end)

    def execute(self, instruction: Instruction) -> bool:
        operation = instruction.operation
        if operation in _WITHOUT_EFFECT:
            return True
        operands, end = _operands(instruction), instruction.end
        if operation in _MOVES and len(operands) == 2:
            self._write(operands[0], self._read(operands[1], end), end)
        elif operation == "lea" and isinstance(operands[1], Memory):
            self._write(operands[0], self._address(operands[1], end), end)
        elif operation == "push":
            value = self._read(operands[0], end)
            self.move_stack(-WORD)
            self._write(Memory("rsp", 0, WORD), value, end)
        elif operation == "pop":
            self._pop(operands[0])
        elif operation == "leave":
            self._write(Register("rsp", WORD), self.registers.get("rbp"), end)
            self._pop(Register("rbp", WORD))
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
        values = [self._read(operand, end) for operand in operands]
        left, right = values[0], operands[-1]
        sign = {"add": 1, "sub": -1}.get(operation)
        if sign and left and left.origin is Origin.STACK_ADDRESS and isinstance(right, int):
            return Value(left.origin, left.number + sign * right)
        return None

    def _pop(self, destination: Operand) -> None:
        value = self._read(Memory("rsp", 0, WORD), 0)
        self.move_stack(WORD)
        self._write(destination, value, 0)

    def _address(self, memory: Memory, end: int) -> Value | None:
        for name in memory.registers:
            self.read_register(name)
        if memory.base == "rip":
            return Value(Origin.IMAGE_ADDRESS, end + memory.displacement)
        return displaced(self.registers.get(memory.base or ""), memory.displacement)

    def _read(self, operand: Operand, end: int) -> Value | None:
        """An operand's value; `end` is the address after its instruction."""
        if isinstance(operand, int):
            return Value(Origin.CONSTANT, operand)
        if isinstance(operand, Register):
            return self.read_register(operand.name)
        return self.load(self._address(operand, end), operand.width)

    def _write(self, operand: Operand, value: Value | None, end: int) -> None:
        if isinstance(operand, Register):
            self.write_register(operand.name, value)
        elif isinstance(operand, Memory):
            self.store(self._address(operand, end), value)
