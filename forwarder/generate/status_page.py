"""The manual's table of what works remotely: python -m cupatch.forwarder.generate.status_page"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from cupatch.forwarder.api import behaviour
from cupatch.forwarder.api.behaviour import Effect
from cupatch.forwarder.api.categories import Category
from cupatch.forwarder.api.description import Function, describe, read_header

_GRAPHICS = "cuGraphics* cuGL* cuEGL* cuVDPAU*"


def coverage(functions: Sequence[Function]) -> tuple[int, int]:
    """How many of the headers' functions work remotely, and of how many, graphics aside."""
    counted = [f for f in functions if f.in_driver_api and f.since and not f.is_in(_GRAPHICS)]
    return sum(not function.why_unsupported for function in counted), len(counted)


def _handling(function: Function) -> str:
    if function.why_unsupported:
        return function.why_unsupported
    effects = behaviour.effects(function.plain_name, function.category)
    if not function.travels:
        return "local"
    if Effect.REPEATABLE in effects:
        return "local when repeated"
    return "queued when repeated" if Effect.QUEUEABLE in effects else "awaited"


def page(functions: Sequence[Function]) -> str:
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for function in functions:
        if function.category is not Category.INTERNAL and not function.per_thread:
            groups[function.category, function.status, _handling(function)].append(function.name)
    working, total = coverage(functions)
    lines = [
        "# Remote status of each function",
        "",
        "<!-- python -m cupatch.forwarder.generate.status_page > docs/functions.md -->",
        "",
        f"Graphics interop aside, {working} of the headers' {total} driver functions are forwarded "
        f"({working / total:.1%}).",
        "A `_ptsz` or `_ptds` form has the status of its plain form. An unsupported function",
        "returns `CUDA_ERROR_NOT_SUPPORTED` or `NVML_ERROR_NOT_SUPPORTED`, and names itself once",
        "on stderr.",
        "",
        "| Class | Status | Handling, or reason | Functions |",
        "|---|---|---|---|",
        *(f"| {' | '.join(key)} | {', '.join(names)} |" for key, names in sorted(groups.items())),
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(describe(read_header(["cc"]))))
