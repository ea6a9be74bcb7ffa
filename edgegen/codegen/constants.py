"""Gathers all constants in one struct, which a linker places and the self-test checks as a whole."""

from __future__ import annotations

import re
import string
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from edgegen.codegen.text import COLUMNS
from edgegen.graph import ALIGNMENT, Array
from edgegen.kernels import Constant, InstructionSet, Lowered, instruction_sets_of
from edgegen.kernels.common.syntax import literal
from edgegen.kernels.vector.packing import BULK_BYTES
from edgegen.resources import render
from edgegen.targets import Target

CACHE_LINE = 64  # on which no load of a vector straddles two
BYTES_A_LINE = 1000  # keeps a line of a string within the 4,095 characters that C99 promises


@dataclass(frozen=True)
class Group:
    """The constants of the instruction sets for which `condition` holds; of all, if it is empty."""

    condition: str
    constants: list[Constant]


def constants_of(layers: Sequence[Lowered], instruction_set: InstructionSet) -> list[Constant]:
    definitions = (each for layer in layers for each in layer.kernels[instruction_set].definitions)
    return list(dict.fromkeys(each for each in definitions if isinstance(each, Constant)))


def constants_texts(name: str, layers: Sequence[Lowered], target: Target) -> tuple[str, str]:
    """The struct's declaration, and its definition."""
    sets = instruction_sets_of(target)
    users: dict[Constant, list[InstructionSet]] = defaultdict(list)
    for each in sets:
        for constant in constants_of(layers, each):
            users[constant].append(each)
    if not users:
        return "", ""

    def condition(constant: Constant) -> str:
        return kernels_condition(users[constant], sets)

    # The widest come first, so that no gap opens in front of them.
    ordered = sorted(users, key=lambda constant: (constant.values.itemsize <= ALIGNMENT, condition(constant)))
    text = partial(
        render,
        "constants.c",
        name=name,
        groups=[Group(key, list(constants)) for key, constants in groupby(ordered, condition)],
        guard=kernels_condition([each for each in sets if any(each in some for some in users.values())], sets),
        alignment=CACHE_LINE if target.core == "host" and len(sets) > 1 else ALIGNMENT,
        has_strings=any(map(_is_bulk, users)),
        length=_length,
        initializer=_initializer,
    )
    return text(is_definition=False), text(is_definition=True)


def kernels_condition(some: Sequence[InstructionSet], sets: Sequence[InstructionSet]) -> str:
    """The condition under which one of `some` is compiled; empty if that is always so."""
    return " || ".join(f"KERNELS == KERNELS_{each.name}" for each in some) if len(some) < len(sets) else ""


def _is_bulk(constant: Constant) -> bool:
    return constant.values.itemsize == 1 and constant.bytes >= BULK_BYTES


def _length(constant: Constant) -> int:
    """C++ wants room for the zero that ends a string."""
    return constant.values.size + _is_bulk(constant)


def _initializer(constant: Constant) -> str:
    return _string_lines(constant.values.view(np.uint8)) if _is_bulk(constant) else integer_list(constant.values)


def _string_lines(data: Array) -> str:
    """String literals that hold `data`. Digits are escaped, so that none continues the escape before it."""
    plain = set(string.ascii_letters + string.punctuation) - set('"\\?/')
    spellings = np.array([chr(byte) if chr(byte) in plain else f"\\{byte:o}" for byte in range(256)], "S4")
    lines = (spellings[data[start : start + BYTES_A_LINE]].tobytes() for start in range(0, len(data), BYTES_A_LINE))
    return "\n".join(f'"{line.translate(None, bytes(1)).decode()}"' for line in lines)


def integer_list(values: Array) -> str:
    """An array's initializer, for a line that is indented once."""
    text = ",".join(map(literal if values.itemsize > 2 else str, np.ravel(values).tolist()))
    lines = re.findall(rf"(.{{1,{COLUMNS - len('    {},')}}})(?:,|$)", text)
    return "{" + ",\n     ".join(lines) + "}"
