"""Reads compiled files."""

from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

_SECTIONS = (".text", (".rodata", ".srodata"))  # RISC-V keeps small constants apart


def function_spans(path: Path) -> dict[str, range]:
    """The addresses of each function of a program."""
    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        assert isinstance(table, SymbolTableSection)
        functions = [symbol for symbol in table.iter_symbols() if symbol["st_info"]["type"] == "STT_FUNC"]
    # The lowest bit of an address only marks Thumb code.
    return {each.name: range(start := each["st_value"] & ~1, start + each["st_size"]) for each in functions}


def code_and_constant_bytes(path: Path) -> tuple[int, int] | tuple[None, None]:
    """The sizes in an object file, if it is ELF."""
    try:
        with path.open("rb") as file:
            sections = [(section.name, section["sh_size"]) for section in ELFFile(file).iter_sections()]
    except ELFError:
        return None, None
    code, constants = (sum(size for name, size in sections if name.startswith(kind)) for kind in _SECTIONS)
    return code, constants
