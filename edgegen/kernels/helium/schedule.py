"""Reorders straight-line code so that neighbouring instructions overlap.

A vector instruction keeps its unit (memory, multiplier or integer) for two cycles. The next instruction starts in
the second of them, unless it needs the same unit.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

LOOKAHEAD = 48
_FIXED = re.compile(r"\d+:|(b|beq|bne|bhs|le|letp|dlstp\.\d+|subs|lsrs|lsls) ")
_REGISTER = re.compile(r"\b(?:[rq]\d+|lr|p0)\b")
_TWO_RESULTS = ("ldrd", "smlal", "sqshll", "vmlaldav")


@dataclass(frozen=True)
class _Item:
    """An instruction, or several that stay together. Memory counts as one register."""

    text: str
    uses: frozenset[str]
    changes: frozenset[str]
    first_unit: str | None
    last_unit: str | None

    @staticmethod
    def of(text: str) -> _Item:
        instructions = text.split("; ")
        changes = frozenset(name for each in instructions for name in _changed_by(each))
        implied = {"memory"} if "[" in text or "ldm" in text else set()
        implied |= {"p0"} if "vpst" in text else set()
        uses = frozenset({*_REGISTER.findall(text), *implied})
        return _Item(text, uses, changes, _unit(instructions[0]), _unit(instructions[-1]))


def _changed_by(instruction: str) -> list[str]:
    mnemonic, names = instruction.partition(" ")[0], _REGISTER.findall(instruction)
    if mnemonic == "ldm":
        return names[0 if "!" in instruction else 1 :]
    pointer = re.findall(r"\[(\w+)\], ", instruction)
    if mnemonic.startswith(("str", "vstr")):
        return ["memory", *pointer]
    return [*names[: 2 if mnemonic.startswith(_TWO_RESULTS) else 1], *pointer]


def _unit(instruction: str) -> str | None:
    if not re.search(r"\bq\d\b", instruction):
        return None
    if instruction.startswith(("vld", "vst")):
        return "memory"
    return "multiplier" if re.match(r"\w*(mul|mla|addv)", instruction) else "integer"


def scheduled(lines: Sequence[str]) -> Iterator[str]:
    for is_fixed, group in groupby(lines, lambda line: bool(_FIXED.match(line))):
        block = list(group)
        yield from block if is_fixed else _in_best_order([_Item.of(line) for line in block])


def _in_best_order(waiting: list[_Item]) -> Iterator[str]:
    """Scalar instructions wait until they are needed, or can fill a cycle that would be lost."""
    busy = None
    while waiting:
        ready = list(_ready(waiting[:LOOKAHEAD]))
        free = [item for item in ready if item.first_unit is None or item.first_unit != busy]
        chosen = next((item for item in free if item.last_unit), (free or ready)[0])
        waiting.remove(chosen)
        busy = chosen.last_unit
        yield chosen.text


def _ready(items: Sequence[_Item]) -> Iterator[_Item]:
    """Those that depend on none before them."""
    used: set[str] = set()
    changed: set[str] = set()
    for item in items:
        if changed.isdisjoint(item.uses) and used.isdisjoint(item.changes):
            yield item
        used |= item.uses
        changed |= item.changes
