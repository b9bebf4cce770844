"""What the analysis of a driver finds. Addresses are as linked."""

from __future__ import annotations

import difflib
from dataclasses import asdict, dataclass
from enum import StrEnum

from cupatch.errors import CupatchError

JSON_SCHEMA = 1


class Shape(StrEnum):
    """How an export gets to the code that does its work."""

    TAIL_JUMP = "tail-jump"
    INDIRECT_CALL = "indirect-call"
    DIRECT = "direct"


@dataclass(frozen=True)
class Entry:
    """An exported driver function."""

    name: str
    address: int
    shape: Shape
    slot: int | None
    """The writable pointer that the export jumps or calls through."""
    target: int | None
    """The function that the slot points at once the driver is loaded."""
    lookup_pointers: tuple[int, ...]
    """The data words that hold `address`, which is what `cuGetProcAddress` hands out."""


@dataclass(frozen=True)
class Driver:
    """A CUDA driver library and its exports, sorted by name."""

    path: str
    version: str | None
    arch: str
    sha256: str
    entries: tuple[Entry, ...]

    def entry(self, name: str) -> Entry:
        """The export called `name`; the error for any other name suggests near ones."""
        for entry in self.entries:
            if entry.name == name:
                return entry
        names = {entry.name.lower(): entry.name for entry in self.entries}
        near = [names[match] for match in difflib.get_close_matches(name.lower(), names, n=4)]
        raise CupatchError(
            self.path,
            f"it exports no driver function called {name}",
            f"Did you mean {', '.join(near)}?" if near else "`cupatch analyze --json` lists them.",
        )

    def to_json(self) -> dict[str, object]:
        """The document that `cupatch analyze --json` prints."""
        driver = asdict(self)
        entries = [
            {**entry, "shape": str(entry["shape"]), "lookup_pointers": [*entry["lookup_pointers"]]}
            for entry in driver.pop("entries")
        ]
        return {"schema": JSON_SCHEMA, "driver": driver, "entries": entries}
