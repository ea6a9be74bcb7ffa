"""Starts long runs of 32-bit instructions on a word.

The M4 fetches a word a cycle, and loses a cycle when three instructions in a row each straddle two words. A tile's
multiplies come straight after its loads, so writing one short load in its long form moves them onto a word.
"""

from collections.abc import Sequence

from edgegen.kernels.arm.code_size import thumb2_bytes
from edgegen.kernels.arm.instructions import Bundle, Instruction
from edgegen.kernels.arm.listing import Item
from edgegen.kernels.arm.operands import WORD

SLOW_RUN = 3


def word_aligned(items: Sequence[Item]) -> list[Item]:
    """Of a function that starts on a word. Branches get their long form, so that every size is known."""
    items = [_long(x) if isinstance(x, Instruction) and x.opcode.branches else x for x in items]
    size, run = 0, 0  # the bytes so far, and the 32-bit instructions at their end
    short_load = None  # the last one, unless a slow run lies after it
    for index, item in enumerate(items):
        if isinstance(item, Bundle):
            size, run = size + sum(map(thumb2_bytes, item.instructions)), 0
        elif isinstance(item, Instruction):
            size += (own := thumb2_bytes(item))
            run = run + 1 if own == WORD else 0
            if own < WORD and item.name.startswith("ldr"):
                short_load = index, item
            elif run == SLOW_RUN:
                if size % WORD and short_load:
                    items[short_load[0]], size = _long(short_load[1]), size + 2
                short_load = None
    return items


def _long(instruction: Instruction) -> Instruction:
    return Instruction(f"{instruction.name}.w", *instruction.operands)
