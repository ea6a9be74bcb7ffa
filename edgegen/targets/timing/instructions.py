"""Thumb instructions, as far as their timing depends on them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property


class Kind(Enum):
    """Instruction classes that the cycle models tell apart."""

    OTHER = auto()
    LOAD = auto()
    STORE = auto()
    DOUBLE = auto()
    MULTIPLE = auto()
    BRANCH = auto()
    TABLE_BRANCH = auto()
    LOOP_END = auto()
    IF_THEN = auto()
    COMPARE = auto()
    MULTIPLY_ADD = auto()
    LONG_MULTIPLY = auto()
    LONG_MULTIPLY_ADD = auto()
    DIVIDE = auto()
    FLOAT_MULTIPLY_ADD = auto()
    FLOAT_DIVIDE = auto()
    VECTOR_MEMORY = auto()
    VECTOR_MULTIPLY = auto()
    VECTOR_INTEGER = auto()


_CONDITION = "(?:eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le|al)?"
_SCALAR_KINDS = [
    (re.compile(f"(?:{pattern}){_CONDITION}"), kind)
    for pattern, kind in [
        ("ldrd|strd", Kind.DOUBLE),
        ("ldr(?:ex)?(?:s?[bh])?|vldr", Kind.LOAD),
        ("str(?:ex)?[bh]?|vstr", Kind.STORE),
        ("v?(?:(?:ldm|stm)(?:ia|db)?|push|pop)", Kind.MULTIPLE),
        ("b|bl|bx|blx|cbn?z|wls(?:tp)?", Kind.BRANCH),
        ("tb[bh]", Kind.TABLE_BRANCH),
        ("le|letp", Kind.LOOP_END),
        ("it[te]*", Kind.IF_THEN),
        ("cmp|cmn|tst|teq", Kind.COMPARE),
        ("ml[as]", Kind.MULTIPLY_ADD),
        ("[su]mull", Kind.LONG_MULTIPLY),
        ("[su]mlal", Kind.LONG_MULTIPLY_ADD),
        ("[su]div", Kind.DIVIDE),
        ("vn?ml[as]|vfn?m[as]", Kind.FLOAT_MULTIPLY_ADD),
        ("vdiv|vsqrt", Kind.FLOAT_DIVIDE),
    ]
]
VECTOR_KINDS = (Kind.VECTOR_MEMORY, Kind.VECTOR_MULTIPLY, Kind.VECTOR_INTEGER)
_CORE_REGISTER = re.compile(r"\b(?:r\d+|sl|fp|ip|sp|lr|pc)\b")
_VECTOR_REGISTER = re.compile(r"\bq\d\b")
_TWO_RESULTS = re.compile(r"[su]mull|[su]ml[as]l|umaal")


@dataclass(frozen=True)
class Disassembled:
    """An instruction as objdump lists it."""

    address: int
    size: int
    mnemonic: str
    operands: str

    @property
    def end(self) -> int:
        """The address of the instruction that follows in memory."""
        return self.address + self.size

    @cached_property
    def name(self) -> str:
        """The mnemonic without its width or data-type suffix."""
        return self.mnemonic.partition(".")[0]

    @cached_property
    def kind(self) -> Kind:
        """The timing class."""
        name = self.name
        if _VECTOR_REGISTER.search(self.operands):
            if name.startswith(("vld", "vst")):
                return Kind.VECTOR_MEMORY
            if re.search(r"mul|ml[as]|addl?v|\.f\d", self.mnemonic):
                return Kind.VECTOR_MULTIPLY
            return Kind.VECTOR_INTEGER
        return next((k for pattern, k in _SCALAR_KINDS if pattern.fullmatch(name)), Kind.OTHER)

    @property
    def address_registers(self) -> list[str]:
        """The base register of a memory access, then its offset register if any."""
        return _CORE_REGISTER.findall(self.operands.partition("[")[2])

    @property
    def updates_base(self) -> bool:
        """Whether this is a pre- or post-indexed access."""
        return "]!" in self.operands or "]," in self.operands

    @cached_property
    def results(self) -> set[str]:
        """The core registers that a single access or an arithmetic instruction writes."""
        kind = self.kind
        written = set(self.address_registers[:1]) if self.updates_base else set()
        if kind not in (Kind.STORE, Kind.DOUBLE, Kind.MULTIPLE, Kind.BRANCH, Kind.COMPARE):
            written.update(self.operands.split(", ")[: self.result_count])
        return written

    @property
    def result_count(self) -> int:
        """How many of an arithmetic instruction's first operands it writes."""
        return 0 if self.kind is Kind.COMPARE else 2 if _TWO_RESULTS.match(self.mnemonic) else 1

    @cached_property
    def is_load(self) -> bool:
        return re.match("v?(ld|pop)", self.mnemonic) is not None

    @property
    def gathers(self) -> bool:
        """Whether this is a vector access with an address for each lane."""
        return self.kind is Kind.VECTOR_MEMORY and bool(_VECTOR_REGISTER.search(self.operands.partition("[")[2]))

    @property
    def words_moved(self) -> int:
        """The number of 32-bit words in a {register list}."""
        words = 0
        for item in self.operands.partition("{")[2].rstrip("}").split(", "):
            first, _, last = item.partition("-")
            registers = int(last[1:]) - int(first[1:]) + 1 if last else 1
            words += registers * (2 if first.startswith("d") else 1)
        return words
