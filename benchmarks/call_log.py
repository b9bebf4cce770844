"""Round trips, as a client's CUPATCH_LOG shows them."""

from __future__ import annotations

import re
from collections import Counter


def round_trips_in(log: str) -> Counter[str]:
    """A callback is one too, though it is the worker that waits."""
    calls = re.findall(r"(\w+) \.\.\.$", log, re.MULTILINE)
    return Counter(calls + re.findall(r" runs (callback) ", log))


def listed(trips: Counter[str], steps: int = 1, most: int | None = None) -> str:
    return ", ".join(f"{count / steps:g} {name}" for name, count in trips.most_common(most))
