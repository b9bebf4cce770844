"""Writes the patched copy, with LIEF. Runs as a process of its own: see `isolated.py`."""

from __future__ import annotations

import os
import pickle
import resource
import sys
from dataclasses import replace

import lief
from lief import ELF

from cupatch.analysis.architectures import AARCH64, X86_64, Architecture
from cupatch.installed import CLIENT_NAME
from cupatch.patcher.routes import CLIENT_ENTRY, Layout, Route
from cupatch.patcher.stubs import STUB_SIZES

_TYPE = ELF.Relocation.TYPE
_RELATIVE = {X86_64: _TYPE.X86_64_RELATIVE, AARCH64: _TYPE.AARCH64_RELATIVE}
_ABSOLUTE = {X86_64: _TYPE.X86_64_64, AARCH64: _TYPE.AARCH64_ABS64}


def rewrite(
    source: str, architecture: Architecture, routes: list[Route]
) -> tuple[ELF.Binary, Layout]:
    options = ELF.ParserConfig()
    options.page_size = architecture.largest_page
    binary = ELF.parse(source, options)
    if binary is None:
        raise ValueError("LIEF cannot read it")
    # A library does not need PT_PHDR, and LIEF would write the longer table at its old place.
    for segment in binary.segments:
        if segment.type == ELF.Segment.TYPE.PHDR:
            segment.type = ELF.Segment.TYPE.PT_NULL_
    # Otherwise LIEF makes room for more headers by moving every address.
    binary.relocate_phdr_table(ELF.Binary.PHDR_RELOC.FILE_END)
    # LIEF marks that table's segment for 4 KiB pages, which glibc before 2.35 refuses on larger.
    for segment in binary.segments:
        if (
            segment.type == ELF.Segment.TYPE.LOAD
            and segment.file_offset == binary.header.program_header_offset
        ):
            segment.alignment = max(segment.alignment, binary.page_size)
    layout = _add_segments(binary, Layout(architecture, routes))
    _redirect_pointers(binary, layout)
    _redirect_symbols(binary, layout)
    _link_to_client(binary, layout)
    return binary, layout


def _add_segment(binary: ELF.Binary, content: bytes, flags: ELF.Segment.FLAGS) -> ELF.Segment:
    segment = ELF.Segment()
    segment.type = ELF.Segment.TYPE.LOAD
    segment.flags = ELF.Segment.FLAGS.R | flags
    segment.alignment = binary.page_size
    segment.content = list(content)
    added = binary.add(segment)
    if added is None:
        raise ValueError("LIEF cannot add a segment to it")
    return added


def _add_segments(binary: ELF.Binary, unplaced: Layout) -> Layout:
    data = _add_segment(binary, unplaced.data(), ELF.Segment.FLAGS.W)
    code = _add_segment(binary, unplaced.code(), ELF.Segment.FLAGS.X)
    layout = replace(unplaced, code_address=code.virtual_address, data_address=data.virtual_address)
    binary.patch_address(layout.code_address, list(layout.code()))
    return layout


def _add_relocation(
    binary: ELF.Binary, layout: Layout, address: int, value: int | ELF.Symbol
) -> None:
    kind = (_RELATIVE if isinstance(value, int) else _ABSOLUTE)[layout.architecture]
    relocation = ELF.Relocation(address, kind, ELF.Relocation.ENCODING.RELA)
    if isinstance(value, int):
        relocation.addend = value
    else:
        relocation.symbol = value
    binary.add_dynamic_relocation(relocation)


def _redirect_pointers(binary: ELF.Binary, layout: Layout) -> None:
    # A relocation that changed from RELATIVE to symbolic would leave DT_RELACOUNT stale, and the
    # loader would abort. So only addends change, and the stubs carry the link to the client.
    pending = layout.redirected_pointers()
    for relocation in binary.dynamic_relocations:
        if relocation.address in pending and relocation.type == _RELATIVE[layout.architecture]:
            stub = pending.pop(relocation.address)
            if relocation.encoding == ELF.Relocation.ENCODING.RELR:
                binary.patch_address(relocation.address, stub, 8)
            else:
                relocation.addend = stub
    # What is left is symbolic. The loader applies relocations in order, so a later one wins.
    for address, value in {**pending, **layout.own_pointers()}.items():
        _add_relocation(binary, layout, address, value)


def _redirect_symbols(binary: ELF.Binary, layout: Layout) -> None:
    addresses = layout.symbol_addresses()
    for symbol in binary.dynamic_symbols:
        if isinstance(symbol.name, str) and symbol.name in addresses and symbol.shndx != 0:
            symbol.value = addresses[symbol.name]
            symbol.size = STUB_SIZES[layout.architecture]


def _link_to_client(binary: ELF.Binary, layout: Layout) -> None:
    binary.add_library(CLIENT_NAME)
    _search_own_folder_first(binary)
    symbol = ELF.Symbol()
    symbol.name = CLIENT_ENTRY
    symbol.type = ELF.Symbol.TYPE.FUNC
    symbol.binding = ELF.Symbol.BINDING.GLOBAL
    entry = binary.add_dynamic_symbol(symbol)
    for address in layout.client_pointers():
        _add_relocation(binary, layout, address, entry)


def _search_own_folder_first(binary: ELF.Binary) -> None:
    # RPATH where there is a choice: a new RUNPATH would hide the program's RPATH from the
    # libraries that the driver opens.
    paths = [
        entry
        for entry in binary.dynamic_entries
        if isinstance(entry, ELF.DynamicEntryRpath | ELF.DynamicEntryRunPath)
    ]
    for path in paths:
        path.insert(0, "$ORIGIN")
    if not paths:
        binary.add(ELF.DynamicEntryRpath("$ORIGIN"))


def _main() -> None:
    source, architecture, routes, memory_limit = pickle.load(sys.stdin.buffer)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    if hard_limit == resource.RLIM_INFINITY or memory_limit < hard_limit:
        resource.setrlimit(resource.RLIMIT_AS, (memory_limit, hard_limit))
    lief.logging.disable()
    binary, layout = rewrite(source, architecture, routes)
    pickle.dump(layout, sys.stdout.buffer)
    sys.stdout.flush()
    # write_to_bytes() would hold one more copy of the driver in memory.
    binary.write("/proc/self/fd/1")
    os._exit(0)  # taking LIEF's objects apart would only cost time


if __name__ == "__main__":
    _main()
