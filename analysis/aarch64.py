"""What aarch64 instructions do to a function's arguments, under Arm's calling convention."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

from cupatch.analysis.decoder import Instruction
from cupatch.analysis.machine import WORD, Machine, Origin, Transfer, Value, displaced

_TRANSFERS = {
    **dict.fromkeys(("ret", "retaa", "retab"), Transfer.RETURN),
    **dict.fromkeys(("brk", "hlt", "udf"), Transfer.TRAP),
    **dict.fromkeys(("bl", "blr"), Transfer.CALL),
    **dict.fromkeys(("b", "br"), Transfer.JUMP),
    **dict.fromkeys(("cbz", "cbnz", "tbz", "tbnz"), Transfer.CONDITIONAL_JUMP),
}
_WITHOUT_EFFECT = frozenset(
    "nop hint bti paciasp pacibsp autiasp autibsp cmp cmn tst ccmp ccmn dmb".split()
)
_MOVES = frozenset("mov movz fmov uxtb uxth sxtb sxth sxtw".split())
_LOAD = re.compile(r"ldu?r(s?[bh]|sw)?|ldar[bh]?|ldp")
_STORE = re.compile(r"stu?r[bh]?|stp")
_CHANGING_FIRST_OPERAND = frozenset(
    "add adds sub subs and ands orr orn eor bic mvn neg lsl lsr asr ror mul madd msub movk movn "
    "movi mrs bfi bfxil ubfx ubfiz sbfx sbfiz csel cset csetm csinc csinv csneg cinc".split()
)
# The callee extends a narrow argument, so these leave it the same argument.
_NARROWING_MASKS = (0xFF, 0xFFFF)

_OPERAND = re.compile(r"\[[^]]*\]!?|[^, ][^,]*")
_REGISTER = re.compile(r"([xwbhsdq])(\d+)|v(\d+)\.16b")
_NUMBER = re.compile(r"#(-?(?:0x[0-9a-f]+|\d+))")
_WIDTHS = {"b": 1, "h": 2, "w": 4, "s": 4, "x": 8, "d": 8, "q": 16}
_ZERO = "zr"
# A larger structure is passed as the address of a copy, which each caller makes anew.
_MAX_STRUCTURE_BYTES_IN_REGISTERS = 16


class Register(NamedTuple):
    words: tuple[str, ...]
    """Its own name; a whole vector register has one for each half."""
    width: int


class Memory(NamedTuple):
    registers: tuple[str, ...]
    """The base, and any index."""
    displacement: int
    updates_base: bool


# Text is a shift, a condition, a vector's lane or the like.
Operand = Register | Memory | int | str

_NAMED_REGISTERS = {
    "sp": Register(("sp",), 8),
    "fp": Register(("x29",), 8),
    "lr": Register(("x30",), 8),
    "xzr": Register((_ZERO,), 8),
    "wzr": Register((_ZERO,), 4),
}


def _parse_operand(text: str) -> Operand:
    if text.startswith("["):
        parts = [_parse_operand(part) for part in text.strip("[]!").split(", ")]
        registers = tuple(part.words[0] for part in parts if isinstance(part, Register))
        displacement = sum(part for part in parts if isinstance(part, int))
        return Memory(registers, displacement, text.endswith("!"))
    if number := _NUMBER.fullmatch(text):
        return int(number[1], 0)
    if register := _REGISTER.fullmatch(text):
        kind, index = register[1] or "q", register[2] or register[3]
        name = f"{'x' if kind in 'xw' else 'v'}{index}"
        return Register((name, f"{name} upper") if kind == "q" else (name,), _WIDTHS[kind])
    return _NAMED_REGISTERS.get(text, text)


@lru_cache(maxsize=8192)
def _parse_operands(text: str) -> tuple[Operand, ...]:
    return tuple(map(_parse_operand, _OPERAND.findall(text)))


def _place(base: Value | None, distance: int) -> Value | None:
    """Where a load or a store goes, which may be in what an argument points at."""
    if base and base.origin is Origin.ARGUMENT:
        return base._replace(offset=base.offset + distance)
    return displaced(base, distance)


class Aarch64Machine(Machine):
    ARGUMENT_REGISTERS = tuple(f"x{n}" for n in range(8))
    CALL_CLOBBERED = (
        *(f"x{n}" for n in (*range(19), 30)),
        *(f"v{n}" for n in (*range(8), *range(16, 32))),
        *(f"v{n} upper" for n in range(32)),
    )
    RESULT_REGISTER = "x0"
    STACK_POINTER = "sp"
    RETURN_ADDRESS_BYTES = 0

    def __init__(self) -> None:
        super().__init__()
        self._contents_read: frozenset[Value] = frozenset()

    def snapshot(self) -> Hashable:
        return super().snapshot(), self._contents_read

    def is_argument(self, value: Value | None, position: int) -> bool:
        if not value or value.origin is not Origin.STACK_ADDRESS:
            return super().is_argument(value, position)
        original = {word.offset: word for word in self._contents_read if word.number == position}
        size = WORD * len(original)
        copy = {
            place - value.number: word
            for place, word in self.stack.items()
            if 0 <= place - value.number < size
        }
        return size > _MAX_STRUCTURE_BYTES_IN_REGISTERS and copy == original

    def load(self, address: Value | None, width: int) -> Value | None:
        if not address or address.origin is not Origin.ARGUMENT:
            return super().load(address, width)
        content = Value(Origin.ARGUMENT_CONTENT, address.number, address.offset)
        self._contents_read |= {content}
        return content

    def transfer(self, instruction: Instruction) -> Transfer | None:
        if instruction.mnemonic.startswith("b."):
            return Transfer.CONDITIONAL_JUMP
        return _TRANSFERS.get(instruction.mnemonic)

    def destination(self, instruction: Instruction) -> int | Value | None:
        last = _parse_operands(instruction.operand_text)[-1]
        return last if isinstance(last, int) else self._read(last)

    def execute(self, instruction: Instruction) -> bool:
        operation = instruction.mnemonic
        if operation in _WITHOUT_EFFECT:
            return True
        match operation, _parse_operands(instruction.operand_text):
            case "adrp" | "adr", (Register() as first, int(address)):
                origin = Origin.IMAGE_PAGE if operation == "adrp" else Origin.IMAGE_ADDRESS
                self._write(first, [Value(origin, address)])
            case "ldr", (Register() as first, int(address)):
                self._write(first, [self.load(Value(Origin.IMAGE_ADDRESS, address), first.width)])
            case _, operands if _LOAD.fullmatch(operation) or _STORE.fullmatch(operation):
                return self._access(operation, operands)
            case _, (Register() as first, Register() as source) if operation in _MOVES:
                self._write(first, [self._read_word(word) for word in source.words])
            case _, (Register() as first, int() as source) if operation in _MOVES:
                self._write(first, [self._read(source)])
            case _, (Register() as first, *sources) if operation in _CHANGING_FIRST_OPERAND:
                # These keep some of the register's bits, so they use what it held.
                kept = [first] if operation in ("movk", "bfi", "bfxil") else []
                self._write(first, [self._compute(operation, first, [*kept, *sources])])
            case _:
                return False
        return True

    def _compute(self, operation: str, result: Register, sources: list[Operand]) -> Value | None:
        values = [self._read(source) for source in sources]
        match operation, sources[1:]:
            case "and", [int(mask)] if mask in _NARROWING_MASKS:
                return values[0] if values[0] and values[0].origin is Origin.ARGUMENT else None
            case "add" | "sub", [int(number), *shift] if result.width == WORD:
                distance = number << 12 if shift == ["lsl #12"] else number
                return displaced(values[0], distance if operation == "add" else -distance)
        return None

    def _access(self, operation: str, operands: tuple[Operand, ...]) -> bool:
        """A load or a store of one or two registers, which may move its base before or after."""
        count = 2 if operation.endswith("p") else 1
        registers = [operand for operand in operands[:count] if isinstance(operand, Register)]
        match operands[count:]:
            case (Memory() as memory,):
                step = memory.displacement if memory.updates_base else 0
            case (Memory() as memory, int(step)):
                pass
            case _:
                return False
        if len(registers) != count or not memory.registers:
            return False
        base, *index = [self._read_word(name) for name in memory.registers]
        address = None if index else _place(base, memory.displacement)
        for register in registers:
            places = [_place(address, WORD * half) for half in range(len(register.words))]
            if operation.startswith("ld"):
                # With an x register, ldrsw and the like still read less than a word.
                width = register.width if operation in ("ldr", "ldur", "ldar", "ldp") else 0
                self._write(register, [self.load(place, min(width, WORD)) for place in places])
            else:
                for place, word in zip(places, register.words, strict=True):
                    self.store(place, self._read_word(word))
            address = _place(address, register.width)
        if step:
            self.write_register(memory.registers[0], displaced(base, step))
        return True

    def _read_word(self, name: str) -> Value | None:
        return Value(Origin.CONSTANT, 0) if name == _ZERO else self.read_register(name)

    def _read(self, operand: Operand) -> Value | None:
        if isinstance(operand, Register):
            return self._read_word(operand.words[0])
        return Value(Origin.CONSTANT, operand) if isinstance(operand, int) else None

    def _write(self, register: Register, values: list[Value | None]) -> None:
        name = register.words[0]
        # Writing any part of a vector register clears the rest.
        self.write_register(f"{name} upper", values[1] if len(values) > 1 else None)
        if name != _ZERO:
            self.write_register(name, values[0])
