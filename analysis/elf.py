"""A shared library as the dynamic loader sees it, with every size and offset checked.

pyelftools reads the headers. The symbol and relocation tables are unpacked directly: through
pyelftools, a current driver's relocations alone take longer than the rest of the analysis.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO, NamedTuple, cast

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_D_TAG

from cupatch.analysis.architectures import Architecture

MAX_SYMBOLS = 200_000
MAX_RELOCATIONS = 1_000_000
MAX_DYNAMIC_TAGS = 1024
MAX_SEGMENTS = 256
MAX_NAME_BYTES = 4096
MAX_ADDRESS = 1 << 32

WORD = struct.Struct("<Q")
_DYNAMIC_TAG = struct.Struct("<QQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELA = struct.Struct("<QIIq")
_HASH_WORD = struct.Struct("<I")
_STT_FUNC = 2
_STB_LOCAL = 0


class DamagedElfError(Exception):
    """The file's tables contradict each other or its size. The message says how."""


@dataclass(frozen=True)
class Segment:
    """A loadable part of the file."""

    address: int
    offset: int
    file_size: int
    memory_size: int
    writable: bool
    executable: bool
    alignment: int

    def __contains__(self, address: int) -> bool:
        return self.address <= address < self.address + self.memory_size

    def overlaps(self, other: Segment) -> bool:
        return self.address in other or other.address in self


class Section(NamedTuple):
    header_offset: int
    kind: str
    loaded: bool
    addresses: range
    offset: int


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    defined: bool
    exported_function: bool


class Relocation(NamedTuple):
    address: int
    kind: int
    symbol: int
    addend: int


class Image:
    """A 64-bit shared library, read through its program headers."""

    def __init__(self, data: mmap.mmap, architecture: Architecture) -> None:
        self.data = data
        self.architecture = architecture
        self.segments: list[Segment] = []
        self._relro = range(0)
        self._header_spans: list[range] = []
        self._dynamic: list[tuple[int, int]] = []
        try:
            self._elf = ELFFile(cast(BinaryIO, data))
            self._read_headers(self._elf)
        except (ELFError, ValueError, OverflowError) as error:
            raise DamagedElfError("its headers are cut short or unreadable") from error

    def _read_headers(self, elf: ELFFile) -> None:
        header_size = elf.structs.Elf_Phdr.sizeof()
        if elf["e_phentsize"] != header_size or elf["e_phnum"] > MAX_SEGMENTS:
            raise DamagedElfError("its program header table has an impossible size")
        self._check_extent(elf["e_shoff"], elf["e_shnum"] * elf["e_shentsize"], "section table")
        self._header_spans.append(range(elf["e_phoff"] + elf["e_phnum"] * header_size))
        # Not iter_segments(): for the dynamic segment it walks sections, trusting their sizes.
        for index in range(elf["e_phnum"]):
            header = struct_parse(
                elf.structs.Elf_Phdr, elf.stream, elf["e_phoff"] + index * header_size
            )
            start, size = header.p_vaddr, header.p_memsz
            if header.p_type == "PT_LOAD":
                self._check_extent(header.p_offset, header.p_filesz, "content")
                if header.p_filesz > size or start + size > MAX_ADDRESS:
                    raise DamagedElfError("a segment has an impossible size or address")
                writable = bool(header.p_flags & P_FLAGS.PF_W)
                executable = bool(header.p_flags & P_FLAGS.PF_X)
                self.segments.append(
                    Segment(
                        start,
                        header.p_offset,
                        header.p_filesz,
                        size,
                        writable,
                        executable,
                        header.p_align,
                    )
                )
            elif header.p_type == "PT_GNU_RELRO":
                self._relro = range(start, start + size)
            elif header.p_type == "PT_DYNAMIC":
                self._check_extent(header.p_offset, header.p_filesz, "dynamic section")
                self._dynamic = self._read_dynamic(header.p_offset, header.p_filesz)
                self._header_spans.append(range(start, start + size))

    def _check_extent(self, offset: int, size: int, what: str) -> None:
        if offset + size > len(self.data):
            raise DamagedElfError(f"it ends at byte {len(self.data)}, before its {what} does")

    def _read_dynamic(self, offset: int, size: int) -> list[tuple[int, int]]:
        count = min(size // _DYNAMIC_TAG.size, MAX_DYNAMIC_TAGS)
        tags = list(
            _DYNAMIC_TAG.iter_unpack(self.data[offset : offset + count * _DYNAMIC_TAG.size])
        )
        for index, (tag, _) in enumerate(tags):
            if tag == ENUM_D_TAG["DT_NULL"]:
                return tags[:index]
        raise DamagedElfError("its dynamic section has no end")

    def tag(self, name: str) -> int | None:
        """The value of a dynamic tag such as `DT_STRTAB`."""
        return dict(self._dynamic).get(ENUM_D_TAG[name])

    def tag_strings(self, name: str) -> list[str]:
        """The strings of a dynamic tag such as `DT_NEEDED`."""
        return [self._string(value) for tag, value in self._dynamic if tag == ENUM_D_TAG[name]]

    def _required_tag(self, name: str) -> int:
        value = self.tag(name)
        if value is None:
            raise DamagedElfError(f"its dynamic section has no {name}")
        return value

    def _locate(self, address: int) -> tuple[int, int]:
        """The file offset of an address, and how many bytes its segment holds from there."""
        for segment in self.segments:
            distance = address - segment.address
            if 0 <= distance < segment.file_size:
                return segment.offset + distance, segment.file_size - distance
        return 0, 0

    def offset_of(self, address: int, size: int = 1) -> int:
        """Where in the file `size` bytes at `address` are."""
        offset, available = self._locate(address)
        if size > available:
            raise DamagedElfError(f"a table at {address:#x} lies outside its segments")
        return offset

    def read(self, address: int, size: int) -> bytes:
        offset = self.offset_of(address, size)
        return self.data[offset : offset + size]

    def read_up_to(self, address: int, size: int) -> bytes:
        offset, available = self._locate(address)
        return self.data[offset : offset + min(size, available)]

    def is_code(self, address: int) -> bool:
        return any(segment.executable and address in segment for segment in self.segments)

    def stays_writable(self, address: int) -> bool:
        """Whether the loaded library can still change this word after relocation."""
        in_data = any(segment.writable and address in segment for segment in self.segments)
        return in_data and address not in self._relro

    def sections(self) -> Iterator[Section]:
        """The section headers. The loader ignores them; debuggers and linkers do not."""
        elf = self._elf
        for index in range(elf["e_shnum"]):
            position = elf["e_shoff"] + index * elf["e_shentsize"]
            try:
                header = struct_parse(elf.structs.Elf_Shdr, elf.stream, position)
            except ELFError as error:
                raise DamagedElfError("its section table is unreadable") from error
            loaded = bool(header.sh_flags & SH_FLAGS.SHF_ALLOC)
            span = range(header.sh_addr, header.sh_addr + header.sh_size)
            yield Section(position, header.sh_type, loaded, span, header.sh_offset)

    @cached_property
    def _strings(self) -> tuple[int, int]:
        size = self._required_tag("DT_STRSZ")
        return self.offset_of(self._required_tag("DT_STRTAB"), size), size

    def _string(self, index: int) -> str:
        table, size = self._strings
        end = -1
        if index < size:
            end = self.data.find(b"\0", table + index, table + min(size, index + MAX_NAME_BYTES))
        if end < 0:
            raise DamagedElfError("a name lies outside its string table")
        return self.data[table + index : end].decode("latin-1")

    def _hash_word(self, address: int) -> int:
        return int(_HASH_WORD.unpack(self.read(address, _HASH_WORD.size))[0])

    def _symbol_count(self) -> int:
        """Only the hash tables tell the loader how many symbols there are."""
        table = self.tag("DT_GNU_HASH")
        if table is None:
            return self._hash_word(self._required_tag("DT_HASH") + 4)
        bucket_count, first_hashed, bloom_words = struct.unpack("<III", self.read(table, 12))
        if bucket_count > MAX_SYMBOLS:
            raise DamagedElfError("its symbol hash table has an impossible size")
        buckets = table + 16 + bloom_words * WORD.size
        chains = buckets + bucket_count * 4
        last = max(struct.unpack(f"<{bucket_count}I", self.read(buckets, bucket_count * 4)) or [0])
        if last < first_hashed:
            return int(first_hashed)
        while last <= MAX_SYMBOLS and not self._hash_word(chains + (last - first_hashed) * 4) & 1:
            last += 1
        return int(last + 1)

    @cached_property
    def symbols(self) -> list[Symbol]:
        """The dynamic symbols, in table order."""
        if not self._dynamic:
            return []
        count = self._symbol_count()
        if count > MAX_SYMBOLS:
            raise DamagedElfError(f"it claims more than {MAX_SYMBOLS} symbols")
        table = self.read(self._required_tag("DT_SYMTAB"), count * _SYMBOL.size)
        symbols = []
        for name, info, _, section, address, size in _SYMBOL.iter_unpack(table):
            function = section != 0 and info & 0xF == _STT_FUNC and info >> 4 != _STB_LOCAL
            symbols.append(Symbol(self._string(name), address, size, section != 0, function))
        return symbols

    def _relocation_table(self, address_tag: str, size_tag: str, entry_size: int) -> bytes:
        address = self.tag(address_tag)
        if address is None:
            return b""
        size = self._required_tag(size_tag)
        if size % entry_size or size // entry_size > MAX_RELOCATIONS:
            raise DamagedElfError("a relocation table has an impossible size")
        return self.read(address, size)

    def relocations(self) -> Iterator[Relocation]:
        """The data relocations, with packed (RELR) ones expanded."""
        table = self._relocation_table("DT_RELA", "DT_RELASZ", _RELA.size)
        yield from map(Relocation._make, _RELA.iter_unpack(table))
        for count, address in enumerate(self._packed_addresses()):
            if count > MAX_RELOCATIONS:
                raise DamagedElfError("a relocation table has an impossible size")
            (addend,) = WORD.unpack(self.read(address, WORD.size))
            yield Relocation(address, self.architecture.relative_relocation, 0, addend)

    def _packed_addresses(self) -> Iterator[int]:
        base = 0
        for (entry,) in WORD.iter_unpack(self._relocation_table("DT_RELR", "DT_RELRSZ", WORD.size)):
            if entry & 1:
                yield from (base + bit * WORD.size for bit in range(63) if entry >> (bit + 1) & 1)
                base += 63 * WORD.size
            else:
                yield entry
                base = entry + WORD.size

    @cached_property
    def pointers(self) -> dict[int, int]:
        """For each data word that the loader points into this library, where it points."""
        relative = self.architecture.relative_relocation
        symbolic = self.architecture.absolute_relocation, self.architecture.got_relocation
        pointers = {}
        for address, kind, symbol, addend in self.relocations():
            if kind == relative:
                pointers[address] = addend
            elif kind in symbolic and symbol < len(self.symbols) and self.symbols[symbol].defined:
                pointers[address] = self.symbols[symbol].address + addend
        return pointers
