"""Checks a patched copy against its source, with our own reader and not with LIEF."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, islice, pairwise
from pathlib import Path

from cupatch.analysis.elf import WORD, Image
from cupatch.analysis.files import is_patched, open_image
from cupatch.errors import DriverError
from cupatch.patcher.routes import CLIENT_ENTRY, Layout

_CHUNK_BYTES = 1 << 20
_KEPT_TAGS = ("DT_INIT", "DT_FINI", "DT_INIT_ARRAY", "DT_FINI_ARRAY", "DT_PLTGOT", "DT_PLTRELSZ")


def verify_copy(source: str, copy: Path, layout: Layout) -> None:
    with open_image(source) as original:
        try:
            with open_image(str(copy)) as patched:
                fault = next(_faults(original, patched, layout), None)
        except DriverError as error:
            fault = error.cause
    if fault:
        raise DriverError(
            source,
            f"its patched copy failed its check ({fault}), and was discarded",
            "Check that the file is undamaged, or use `cupatch run`, which needs no copy.",
        )


def _faults(original: Image, patched: Image, layout: Layout) -> Iterator[str]:
    if any(a.overlaps(b) for a, b in combinations(patched.segments, 2)):
        yield "its segments overlap"
    if _suits_largest_page(original) and not _suits_largest_page(patched):
        yield f"it would not load with pages of {patched.architecture.largest_page >> 10} KiB"
    if not is_patched(patched):
        yield "it does not load the client"
    if patched.tag_strings("DT_SONAME") != original.tag_strings("DT_SONAME"):
        yield "its name changed"
    if any(patched.tag(tag) != original.tag(tag) for tag in _KEPT_TAGS):
        yield "its addresses moved"
    for address, content in (
        (layout.code_address, layout.code()),
        (layout.data_address, layout.data()),
    ):
        if patched.read(address, len(content)) != content:
            yield "its stubs or routes are wrong"
    if not patched.is_code(layout.code_address) or not patched.stays_writable(layout.data_address):
        yield "a new segment has the wrong protection"

    if _definitions(patched) != _definitions(original) | layout.symbol_addresses():
        yield "a symbol is wrong"
    if patched.pointers != original.pointers | layout.redirected_pointers() | layout.own_pointers():
        yield "a pointer is wrong"
    counted_as_relative = islice(patched.relocations(), patched.tag("DT_RELACOUNT") or 0)
    if any(relocation.symbol for relocation in counted_as_relative):
        yield "its count of relative relocations is wrong"
    added_imports = dict.fromkeys(layout.client_pointers(), CLIENT_ENTRY)
    if _imports(patched) != _imports(original) | added_imports:
        yield "an import is wrong"
    redirected = sorted(layout.redirected_pointers())
    contents = (s.addresses for s in original.sections() if s.loaded and s.kind == "SHT_PROGBITS")
    if not all(_is_kept(original, patched, span, redirected) for span in contents):
        yield "the driver's code or data changed"


def _suits_largest_page(image: Image) -> bool:
    """Whether each segment can be mapped from the file, on pages that it has to itself."""
    page = image.architecture.largest_page
    segments = sorted(image.segments, key=lambda segment: segment.address)
    return all(s.alignment % page == (s.address - s.offset) % page == 0 for s in segments) and all(
        (a.address + a.memory_size - 1) // page < b.address // page for a, b in pairwise(segments)
    )


def _definitions(image: Image) -> dict[str, int]:
    return {symbol.name: symbol.address for symbol in image.symbols if symbol.defined}


def _imports(image: Image) -> dict[int, str]:
    symbols = image.symbols
    return {
        relocation.address: symbols[relocation.symbol].name
        for relocation in image.relocations()
        if 0 < relocation.symbol < len(symbols) and not symbols[relocation.symbol].defined
    }


def _is_kept(original: Image, patched: Image, span: range, redirected: list[int]) -> bool:
    """Whether some code or data is in place and unchanged, apart from redirected words."""
    position = span.start
    for stop in [*(word for word in redirected if word in span), span.stop]:
        while position < stop:
            size = min(_CHUNK_BYTES, stop - position)
            if original.read(position, size) != patched.read(position, size):
                return False
            position += size
        position += WORD.size
    return True
