"""Reorders straight-line code so that neighbouring instructions overlap.

A vector instruction keeps its unit (memory, multiplier or integer) for two cycles. The next instruction starts in
the second of them, unless it needs the same unit.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise

LOOKAHEAD = 48
_FIXED = re.compile(r"\d+:|(b|beq|bne|bhs|le|letp|dlstp\.\d+|subs|lsrs|lsls) ")
_REGISTER = re.compile(r"\b(?:[rq]\d+|lr|p0)\b")
_TWO_RESULTS = ("ldrd", "smlal", "sqshll", "vmlaldav", "vidup")


@dataclass(frozen=True)
class _Item:
    """An instruction, or several that stay together. Memory counts as one register."""

    text: str
    uses: frozenset[str]
    changes: frozenset[str]
    first_unit: str | None
    last_unit: str | None

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(text: str) -> _Item:
        instructions = text.split("; ")
        changes = frozenset(name for each in instructions for name in _changed_by(each))
        implied = {"memory"} if "[" in text else set()
        implied |= {"p0"} if text.startswith(("vpst", "vcmp")) else set()
        uses = frozenset({*_REGISTER.findall(text), *implied})
        return _Item(text, uses, changes, _unit(instructions[0]), _unit(instructions[-1]))


def _changed_by(instruction: str) -> list[str]:
    mnemonic, names = instruction.partition(" ")[0], _REGISTER.findall(instruction)
    if mnemonic.startswith("vcmp"):
        return ["p0"]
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


def _in_best_order(items: Sequence[_Item]) -> list[str]:
    orders = (list(_greedy(list(items), eager)) for eager in (None, "memory"))
    return [item.text for item in min(orders, key=_stalls)]


def _stalls(items: Sequence[_Item]) -> int:
    return sum(a.last_unit is not None and a.last_unit == b.first_unit for a, b in pairwise(items))


def _greedy(waiting: list[_Item], eager: str | None) -> Iterator[_Item]:
    """The `eager` unit starts as early as it can. Scalar instructions wait until they are needed, or fill a gap."""
    busy = None
    while waiting:
        ready = list(_ready(waiting[:LOOKAHEAD]))
        free = [item for item in ready if item.first_unit is None or item.first_unit != busy]
        chosen = min(free or ready, key=lambda item: (item.last_unit is None, item.last_unit != eager))
        waiting.remove(chosen)
        busy = chosen.last_unit
        yield chosen


def _ready(items: Sequence[_Item]) -> Iterator[_Item]:
    """Those that depend on none before them."""
    used: set[str] = set()
    changed: set[str] = set()
    for item in items:
        if changed.isdisjoint(item.uses) and used.isdisjoint(item.changes):
            yield item
        used |= item.uses
        changed |= item.changes
