"""Follows an export's control flow to the jump or call that carries its arguments onward.

An export is a trampoline when every path through it either goes through one slot with the
arguments in place, or turns the call away with a constant; and when the result of a call through
the slot can come back to the caller. Anything else does its own work, and is direct.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from cupatch.analysis.aarch64 import Aarch64Machine
from cupatch.analysis.architectures import AARCH64, X86_64, Architecture
from cupatch.analysis.decoder import Decoder, Instruction
from cupatch.analysis.elf import Image, Symbol
from cupatch.analysis.machine import Machine, Origin, Transfer, Value
from cupatch.analysis.model import Shape
from cupatch.analysis.x86 import X86Machine

# Over all paths of one export. Driver 575's trampolines, with an inlined search, take about 100.
_MAX_STEPS = 1000
_MAX_LEAF_STEPS = 32
_MACHINES: dict[Architecture, type[Machine]] = {X86_64: X86Machine, AARCH64: Aarch64Machine}


class Forwarding(NamedTuple):
    """The instruction by which a trampoline passes a call on."""

    shape: Shape
    slot: int
    instruction: int


@dataclass(frozen=True)
class Flow:
    forwarding: Forwarding | None
    constant_result: int | None
    """Set when the export passes nothing on, and always returns this value."""
    instructions: tuple[Instruction, ...]
    """Those that were followed: all of a trampoline, and the start of a direct export."""


@dataclass
class _Path:
    address: int
    machine: Machine
    forwarded: bool = False


class _NotATrampolineError(Exception):
    pass


class _Walk:
    def __init__(self, image: Image, decoder: Decoder, function: Symbol) -> None:
        self._end = function.address + function.size
        self._visited: set[Hashable] = set()
        self._image = image
        self._decoder = decoder
        self._pending = [_Path(function.address, _MACHINES[image.architecture]())]
        self.seen: dict[int, Instruction] = {}
        self.forwardings: list[Forwarding] = []
        self.refusals: set[int] = set()
        self.result_comes_back = False

    def run(self) -> None:
        for _ in range(_MAX_STEPS):
            if not self._pending:
                return
            path = self._pending[-1]
            instruction = self._decoder.at(path.address)
            if instruction is None:
                break
            self.seen[path.address] = instruction
            path.address = instruction.end
            self._step(path, instruction)
        raise _NotATrampolineError

    def _step(self, path: _Path, instruction: Instruction) -> None:
        transfer = path.machine.transfer(instruction)
        if transfer is Transfer.RETURN:
            self._return(path)
        elif transfer is Transfer.TRAP:
            self._pending.pop()
        elif transfer is Transfer.CALL:
            self._call(path, instruction)
        elif transfer is not None:
            self._jump(path, instruction, transfer)
        elif not path.machine.execute(instruction):
            self._lose(path)

    def _lose(self, path: _Path) -> None:
        """Stop following a path. Once the call is passed on, only error reporting is lost."""
        if not path.forwarded:
            raise _NotATrampolineError
        self._pending.pop()

    def _return(self, path: _Path) -> None:
        self._pending.pop()
        result = path.machine.registers.get(path.machine.RESULT_REGISTER)
        if path.forwarded:
            self.result_comes_back |= result == Value(Origin.FORWARDED_RESULT)
        elif result and result.origin is Origin.CONSTANT:
            self.refusals.add(result.number)
        else:
            raise _NotATrampolineError

    def _jump(self, path: _Path, instruction: Instruction, transfer: Transfer) -> None:
        state = (instruction.address, path.forwarded, path.machine.snapshot())
        if state in self._visited:
            self._pending.pop()
            return
        self._visited.add(state)
        destination = path.machine.destination(instruction)
        if not isinstance(destination, int):
            self.result_comes_back |= self._forward(path, instruction, destination, Shape.TAIL_JUMP)
            self._lose(path)
        elif transfer is Transfer.JUMP:
            path.address = destination
        else:
            self._pending.append(replace(path, address=destination, machine=path.machine.copy()))

    def _call(self, path: _Path, instruction: Instruction) -> None:
        callee = path.machine.destination(instruction)
        if isinstance(callee, int):
            if not self._run_leaf(path, callee):
                path.machine.return_from_call(None)
        elif self._forward(path, instruction, callee, Shape.INDIRECT_CALL):
            path.machine.return_from_call(Value(Origin.FORWARDED_RESULT))
        else:
            path.machine.return_from_call(None)
        # A call that ends a function, such as the stack protector's, does not return.
        if instruction.end == self._end:
            self._pending.pop()

    def _run_leaf(self, path: _Path, callee: int) -> bool:
        """Go through a callee without branches: compilers keep values in registers it spares."""
        if path.forwarded:
            return False
        machine = path.machine.copy()
        machine.move_stack(-machine.RETURN_ADDRESS_BYTES)
        for _ in range(_MAX_LEAF_STEPS):
            instruction = self._decoder.at(callee)
            if instruction and machine.transfer(instruction) is Transfer.RETURN:
                machine.move_stack(machine.RETURN_ADDRESS_BYTES)
                path.machine = machine
                return True
            if instruction is None or not machine.execute(instruction):
                break
            callee = instruction.end
        return False

    def _forward(
        self, path: _Path, instruction: Instruction, pointer: Value | None, shape: Shape
    ) -> bool:
        """Note the instruction if it goes through a slot with the arguments in place."""
        if pointer is None or pointer.origin is not Origin.IMAGE_WORD:
            return False
        slot = pointer.number
        target = self._image.pointers.get(slot)
        if target is None or not self._image.is_code(target):
            return False
        if not self._image.stays_writable(slot):
            return False
        if not path.machine.passes_arguments_on(by_jump=shape is Shape.TAIL_JUMP):
            return False
        if path.forwarded:
            raise _NotATrampolineError
        path.forwarded = True
        self.forwardings.append(Forwarding(shape, slot, instruction.address))
        return True


def follow(image: Image, decoder: Decoder, function: Symbol) -> Flow:
    """Walk every path through a function."""
    walk = _Walk(image, decoder, function)
    forwarding = constant = None
    try:
        walk.run()
    except _NotATrampolineError:
        pass
    else:
        if walk.result_comes_back and len({found.slot for found in walk.forwardings}) == 1:
            forwarding = walk.forwardings[0]
        elif not walk.forwardings and len(walk.refusals) == 1:
            (constant,) = walk.refusals
    return Flow(forwarding, constant, tuple(sorted(walk.seen.values())))
