"""Links x86-64 and AArch64 ELF objects that refer to nothing outside themselves, so that loading needs no LLVM."""

import struct
from typing import NamedTuple

from ulna.core import DeviceError

_ALLOCATED = 0x2
_SYMBOL_TABLE, _RELOCATIONS = 2, 4
_RELATIVE_32 = (2, 4, 261)
"""R_X86_64_PC32 and R_X86_64_PLT32, which are the same when nothing is shared, and R_AARCH64_PREL32."""
_PAGE = 275
"""R_AARCH64_ADR_PREL_PG_HI21."""
_BRANCHES = (282, 283)
"""R_AARCH64_JUMP26 and R_AARCH64_CALL26."""
_WITHIN_PAGE = {277: 1, 278: 1, 284: 2, 285: 4, 286: 8, 299: 16}
"""R_AARCH64_ADD_ABS_LO12_NC and R_AARCH64_LDST*_ABS_LO12_NC, with the bytes that each counts in."""
_SECTION_HEADER = struct.Struct("<4xIQ8xQQIIQ8x")


class _Section(NamedTuple):
    kind: int
    flags: int
    contents: bytes
    names: int
    """For a table of symbols, the section that has their names."""
    target: int
    """For relocations, the section that they apply to."""
    alignment: int


def link(elf: bytes, image: bytearray) -> dict[str, int]:
    """Appends the object to an image that can start at any page, and gives its symbols' offsets there."""
    sections, places = _sections(elf), {}
    for number, section in enumerate(sections):
        if section.flags & _ALLOCATED:
            image += bytes(-len(image) % max(section.alignment, 64))
            places[number] = len(image)
            image += section.contents
    symbols = _symbols(sections, places)
    for section in sections:
        if section.kind == _RELOCATIONS and section.target in places:
            for offset, form, symbol, addend in struct.iter_unpack("<QIIq", section.contents):
                (name, address), at = symbols[symbol], places[section.target] + offset
                if address is None:
                    raise DeviceError(f"a generated kernel refers to {name!r}, which it does not define")
                if form in _RELATIVE_32:
                    struct.pack_into("<i", image, at, address + addend - at)
                else:
                    (instruction,) = struct.unpack_from("<I", image, at)
                    struct.pack_into("<I", image, at, instruction | _arm_operand(form, at, address + addend))
    return {name: address for name, address in symbols if address is not None}


def _arm_operand(form: int, at: int, address: int) -> int:
    """The bits by which the instruction at one offset refers to another. A branch stays within its own object."""
    if form in _BRANCHES:
        return (address - at) >> 2 & 0x3FF_FFFF
    if form == _PAGE:
        pages = (address >> 12) - (at >> 12)
        return (pages & 3) << 29 | (pages >> 2 & 0x7_FFFF) << 5
    if form in _WITHIN_PAGE:
        return (address & 0xFFF) // _WITHIN_PAGE[form] << 10
    raise DeviceError(f"a generated kernel has a relocation of type {form}, which Ulna cannot link")


def _sections(elf: bytes) -> list[_Section]:
    (table,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    headers = _SECTION_HEADER.iter_unpack(elf[table : table + _SECTION_HEADER.size * count])
    return [_Section(kind, flags, elf[at : at + size], *rest) for kind, flags, at, size, *rest in headers]


def _symbols(sections: list[_Section], places: dict[int, int]) -> list[tuple[str, int | None]]:
    table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
    names = sections[table.names].contents
    return [
        (names[name : names.index(0, name)].decode(), places[section] + value if section in places else None)
        for name, section, value in struct.iter_unpack("<I2xHQ8x", table.contents)
    ]
