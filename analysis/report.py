"""The model of a driver, for people to read."""

from __future__ import annotations

import textwrap
from collections import Counter

from cupatch.analysis.flow import Flow
from cupatch.analysis.model import Driver, Entry, Shape
from cupatch.errors import printable

_MAX_NAMES = 8
_MAX_DIRECT_INSTRUCTIONS = 24
_SHAPE_MEANINGS = {
    Shape.TAIL_JUMP: "jumps on through a writable pointer, its slot",
    Shape.INDIRECT_CALL: "calls through its slot, and returns the result",
    Shape.DIRECT: "does the work itself, and has no slot",
}


def summary(driver: Driver) -> str:
    """One screen: the version, the shapes, and how each kind of export is caught."""
    shapes = Counter(entry.shape for entry in driver.entries)
    lines = [
        f"Driver   {printable(driver.path)}",
        f"Version  {driver.version or 'unknown'} ({driver.arch})",
        f"SHA-256  {driver.sha256}",
        "",
        f"{len(driver.entries)} exported driver functions:",
        *(f"  {shapes[shape]:5}  {shape:14} {_SHAPE_MEANINGS[shape]}" for shape in Shape),
    ]
    for paragraph in (_lookup_paragraph(driver), _direct_paragraph(driver)):
        lines += ["", textwrap.fill(paragraph, 80)]
    return "\n".join([*lines, "", "One function in detail: cupatch analyze --symbol NAME"])


def _lookup_paragraph(driver: Driver) -> str:
    count = sum(bool(entry.lookup_pointers) for entry in driver.entries)
    if count == 0:
        return "The driver keeps no table of its own functions' addresses."
    return (
        f"{count} are also in the driver's own lookup table. cuGetProcAddress hands those "
        "pointers out without the loader, so symbol interposition misses calls through them. "
        "cupatch redirects the table too."
    )


def _direct_paragraph(driver: Driver) -> str:
    names = [printable(entry.name) for entry in driver.entries if entry.slot is None]
    if not names:
        return "Every function can be rerouted by its slot."
    listed = ", ".join(names[:_MAX_NAMES])
    if len(names) > _MAX_NAMES:
        listed += f" and {len(names) - _MAX_NAMES} more"
    return (
        f"{len(names)} cannot be rerouted by slot: {listed}. "
        "They are caught by their symbols and lookup pointers instead."
    )


def detail(entry: Entry, flow: Flow) -> str:
    """One export's addresses and instructions."""
    pointers = ", ".join(f"{address:#x}" for address in entry.lookup_pointers)
    lines = [
        printable(entry.name),
        f"  address          {entry.address:#x}",
        f"  shape            {entry.shape}: {_SHAPE_MEANINGS[entry.shape]}",
        f"  slot             {'none' if entry.slot is None else hex(entry.slot)}",
        f"  target           {'none' if entry.target is None else hex(entry.target)}",
        f"  lookup pointers  {pointers or 'none'}",
        "",
    ]
    shown = flow.instructions
    if flow.forwarding is None:
        lines.append("  It begins:")
        shown = tuple(i for i in shown if i.address >= entry.address)[:_MAX_DIRECT_INSTRUCTIONS]
    for instruction in shown:
        line = f"  {instruction.address:#10x}  {instruction.mnemonic:7} {instruction.operand_text}"
        if flow.forwarding and instruction.address == flow.forwarding.instruction:
            line += "    <- through the slot"
        lines.append(line.rstrip())
    return "\n".join(lines)
