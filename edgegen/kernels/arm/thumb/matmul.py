"""The product of two activations on ARMv6-M: one row of the left by a few rows of the right at a time.

All these rows share an index that counts up to zero. Where a sum is too long for 32 bits, each part ends by moving the
bits that the shift will keep to a total on the stack.
"""

from dataclasses import dataclass
from itertools import pairwise

from edgegen.graph import Format
from edgegen.kernels.arm.operands import Address, Slot, on_stack
from edgegen.kernels.arm.thumb.baseline import BaselineAssembler
from edgegen.kernels.common.blocks import blocks_of
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.common.loops import Nest
from edgegen.primitives import IntMatMul
from edgegen.primitives.accumulator import INT32_MAX

LEFT, VALUE, T, INDEX = "r0", "r2", "r3", "r1"
RIGHTS, SUMS, HALF, HIGH = ("r4", "r5", "r6", "r7"), ("r8", "r9", "r10", "r11"), "r12", "lr"
MOST_TERMS = 8  # in one trip of the inner loop
SHORTEST_PART = 3


def matmul(layer: Layer) -> Kernel | None:
    op, tensors = layer.node.op, [*layer.operands, layer.result]
    if not isinstance(op, IntMatMul) or any(x.format.dtype != "int16" for x in tensors) or not 0 < op.shift < 31:
        return None
    (batch, rows, terms), columns = layer.operands[0].shape, layer.result.shape[2]
    largest = max(layer.operands[0].format.max_magnitude * layer.operands[1].format.max_magnitude, 1)
    part = min((INT32_MAX - (1 << op.shift)) // largest, terms)
    if part < min(SHORTEST_PART, terms) or (terms * largest >> op.shift) + 2 > INT32_MAX:
        return None
    asm = BaselineAssembler({"left": "const int16_t *", "right": "const int16_t *", "y": "int16_t *"})
    tiles = _Tiles(asm, terms, part, op.shift, layer.result.format)
    for register, value in {HALF: 1 << op.shift - 1, HIGH: layer.result.format.high}.items():
        asm.constant(T, value)
        asm("mov", register, T)
    with asm.repeat(rows):
        asm("ldr", RIGHTS[0], on_stack("right"))
        for blocks in blocks_of(columns, len(SUMS)):
            with asm.repeat(blocks.count):
                tiles.tile(blocks.width)
        asm.advance_slot("left", 2 * terms, LEFT)
    function = asm.function(
        f"matmul_1x{len(SUMS)}", f"Each of {rows} rows times each of {columns}, over {terms} terms."
    )
    nest = Nest.over((batch,), {"x0": (rows * terms,), "x1": (columns * terms,), "y": (rows * columns,)}, by_rows=False)
    return Kernel(nest.around([f"{function.name}({', '.join(map(nest.address, ('x0', 'x1', 'y')))});"]), (function,))


@dataclass
class _Tiles:
    asm: BaselineAssembler
    terms: int
    part: int
    shift: int
    result: Format

    def tile(self, width: int) -> None:
        """Starts with the first of RIGHTS at the tile's first row, and leaves it at the next tile's."""
        asm, rights, sums = self.asm, RIGHTS[:width], SUMS[:width]
        totals = [asm.local(f"total{index}") for index in range(width)] if self.part < self.terms else []
        asm("ldr", LEFT, on_stack("left"))
        asm.constant(INDEX, 2 * self.terms)
        for before, right in pairwise(rights):
            asm("adds", right, before, INDEX)
        for total in sums:
            asm("mov", total, HALF)
        if totals:
            asm("movs", T, 0)
            for slot in totals:
                asm("str", T, on_stack(slot))
        parts, rest = divmod(self.terms - 1, self.part)
        if parts:
            with asm.repeat(parts):
                self._add_products(self.part, width)
                self._end_part(totals)
        self._add_products(rest + 1, width)
        self._store(width, totals)
        if width > 1:
            asm("movs", rights[0], rights[-1])

    def _add_products(self, count: int, width: int) -> None:
        """Leaves the pointers after these terms."""
        asm = self.asm

        def add_terms(terms: int) -> None:
            for _ in range(terms):
                asm("ldrsh", VALUE, Address(LEFT, INDEX))
                for right, total in zip(RIGHTS[:width], SUMS, strict=False):
                    asm("ldrsh", T, Address(right, INDEX))
                    asm("muls", T, VALUE, T)
                    asm("add", total, T)
                asm("adds", INDEX, 2)

        asm.constant(INDEX, -2 * count)
        for pointer in (LEFT, *RIGHTS[:width]):
            asm("subs", pointer, INDEX)
        if count <= MOST_TERMS:
            add_terms(count)
            return
        add_terms(count % (MOST_TERMS // 2))
        with asm.until_zero():
            add_terms(MOST_TERMS // 2)

    def _end_part(self, totals: list[Slot]) -> None:
        asm = self.asm
        for slot, part in zip(totals, SUMS, strict=False):
            asm("mov", VALUE, part)
            asm("asrs", T, VALUE, self.shift)
            asm("ldr", INDEX, on_stack(slot))
            asm("adds", INDEX, T)
            asm("str", INDEX, on_stack(slot))
            asm("lsls", T, self.shift)
            asm("subs", VALUE, T)
            asm("mov", part, VALUE)

    def _store(self, width: int, totals: list[Slot]) -> None:
        asm = self.asm
        asm("ldr", LEFT, on_stack("y"))
        asm("mov", INDEX, HIGH)
        for index, total in enumerate(SUMS[:width]):
            asm("mov", VALUE, total)
            asm("asrs", VALUE, self.shift)
            if totals:
                asm("ldr", T, on_stack(totals[index]))
                asm("adds", VALUE, T)
            asm.saturate(VALUE, VALUE, 0, self.result, INDEX)
            asm("strh", VALUE, Address(LEFT, 2 * index))
        asm("adds", LEFT, 2 * width)
        asm("str", LEFT, on_stack("y"))
