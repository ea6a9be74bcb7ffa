"""Depthwise convolution, with the sums of the even channels in q0 and those of the odd ones in q1.

A block is one vector of channels. It has the weights as [tap][lane], and then a table. That gives the biases and any
residual gains and shifts, each for the even channels and then for the odd.
"""

from dataclasses import replace

import numpy as np

from edgegen.graph import NARROW_BITS, Array, Format
from edgegen.kernels.arm.blocks import narrow_conv
from edgegen.kernels.arm.helium.assembler import LANES, WIDE_LANES
from edgegen.kernels.arm.helium.channels import ByChannel
from edgegen.kernels.arm.lines import Line, Routine, by_lines
from edgegen.kernels.arm.operands import WORD, on_stack
from edgegen.kernels.common.blocks import as_bytes, as_words, blocks_of, pack_blocks
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.primitives import IntConv

WEIGHTS, TABLE, RESIDUAL, GAP, FIRST_WEIGHTS, FIRST_TABLE = "r3", "r4", "r5", "r6", "r7", "r8"
HALVES = (("b", "q0", "q4"), ("t", "q1", "q5"))  # the suffix of an instruction, the sums, and a spare vector
LONGEST_NARROWING_SHIFT = 16


def depthwise(layer: Layer) -> Kernel | None:
    if (op := narrow_conv(layer)) is None or not op.is_depthwise or op.part is not None or layer.result.format.is_wide:
        return None
    formats = [x.format for x in [*layer.operands, layer.result]]
    op, rounds = _for_rounding_shift(op, formats)
    packed = pack_blocks(layer, op, "lanes", "int16", blocks_of(op.filters, LANES), _block_bytes)
    channels, tap_bytes = (
        sum(each.width * each.count for each in packed.blocks_in(layer)),
        LANES * op.encoding.item_bytes,
    )

    def routines(line: Line) -> list[Routine]:
        writer = _Depthwise(line, op, formats, channels, rounds=rounds)
        routine = writer.routine("depthwise", f"{channels} channels, over {len(line.columns)} of the window's columns.")
        return [replace(routine, row_bytes=op.window.cols.kernel * tap_bytes, lead=line.columns.start * tap_bytes)]

    return by_lines(layer, op.window, routines, packed, unpadded_routines=True)


def _table_columns(op: IntConv) -> list[Array]:
    return [array for array in (op.bias, op.residual_gain, -op.shift) if array is not None and array.ndim]


def _block_bytes(op: IntConv, filters: Array) -> Array:
    def in_lanes(by_filter: Array) -> Array:
        return np.pad(by_filter[filters], ((0, 0), (0, LANES - filters.shape[1]), (0, 0)))

    taps = in_lanes(op.weights.reshape(op.filters, -1)).swapaxes(1, 2)
    table = in_lanes(np.stack(_table_columns(op), axis=1)).reshape(len(taps), WIDE_LANES, 2, -1).transpose(0, 3, 2, 1)
    return as_words(as_bytes(taps, op.encoding.dtype), as_bytes(table, "int32"))


def _for_rounding_shift(op: IntConv, formats: list[Format]) -> tuple[IntConv, bool]:
    """Takes the half out of the bias, if one instruction can then round, shift and narrow.

    The like instruction that does not round is no use, since GNU as 2.40 encodes it as the one that does.
    """
    if op.shift.ndim or not 0 < op.shift <= LONGEST_NARROWING_SHIFT:
        return op, False
    without_half = replace(op, bias=op.bias - (1 << int(op.shift) - 1))
    return (op, False) if without_half.unproven(formats).any() else (without_half, True)


class _Depthwise(ByChannel):
    tap_instructions = 6

    def __init__(self, line: Line, op: IntConv, formats: list[Format], channels: int, *, rounds: bool) -> None:
        super().__init__(line, channels, formats[0], formats[-1])
        self.op, self.residual = op, formats[1:-1]
        self.weight_bytes, self.table_bytes = LANES * op.weights[0].nbytes, LANES * WORD * len(_table_columns(op))
        self.is_unsigned, self.rounds = self.result.low == 0, rounds
        self.spans_int16 = self.result.low == ~self.result.high == -1 << NARROW_BITS

    def prepare(self) -> None:
        asm, t = self.asm, self.asm.temporary
        asm("ldr", FIRST_WEIGHTS, on_stack("weights"))
        asm("mov", FIRST_TABLE, FIRST_WEIGHTS)
        asm.advance(FIRST_TABLE, self.weight_bytes)
        if self.line.is_padded:
            asm("ldr", t, on_stack("lead"))
            asm("ldr", GAP, on_stack("trail"))
            asm("add", FIRST_WEIGHTS, FIRST_WEIGHTS, t)
            asm("add", GAP, GAP, t)
            asm.advance(GAP, self.table_bytes)
        if self.residual:
            asm("ldr", RESIDUAL, on_stack("residual"))
            asm.advance(RESIDUAL, -self._residual_rest)
        if self.is_unsigned:
            asm.fill("q6", self.result.high, LANES)
        elif not self.spans_int16:
            asm.prepare_clamp(self.result, LANES)

    @property
    def _residual_rest(self) -> int:
        return self.line.residual_step - (self.channels + -self.channels % LANES) * self.residual[0].item_bytes

    def start_pixel(self) -> None:
        self.asm("mov", WEIGHTS, FIRST_WEIGHTS)
        self.asm("mov", TABLE, FIRST_TABLE)
        if self.residual:
            self.asm.advance(RESIDUAL, self._residual_rest)

    def start(self) -> None:
        for _, sums, _ in HALVES:
            self.asm.load(sums, TABLE, "int32", WIDE_LANES)

    def tap(self) -> None:
        self.asm.load("q3", WEIGHTS, self.op.encoding.dtype, LANES)
        for half, sums, products in HALVES:
            self.asm(f"vmull{half}.s16", products, "q2", "q3")
            self.asm("vadd.i32", sums, sums, products)

    def end_row(self) -> None:
        left_out = self.op.window.cols.kernel - len(self.line.columns)
        self.asm.advance(WEIGHTS, left_out * LANES * self.op.encoding.item_bytes)

    def finish(self, *, masked: bool) -> None:
        asm = self.asm
        if self.line.is_padded:
            asm("add", WEIGHTS, WEIGHTS, GAP)
        else:
            asm.advance(WEIGHTS, self.table_bytes)
        for format in self.residual:
            asm.load("q2", RESIDUAL, format.dtype, LANES, masked=masked)
            for half, sums, spare in HALVES:
                asm.load("q3", TABLE, "int32", WIDE_LANES)
                asm(f"vmovl{half}.s16", spare, "q2")
                asm("vmul.i32", spare, spare, "q3")
                asm("vadd.i32", sums, sums, spare)
        for half, sums, spare in HALVES:
            self._narrow(half, sums, spare)
        asm.advance(TABLE, self.weight_bytes)
        if self.is_unsigned:
            asm("vmin.u16", "q0", "q0", "q6")
        elif not self.spans_int16:
            asm.clamp("q0", LANES)

    def _narrow(self, half: str, sums: str, spare: str) -> None:
        asm, shift, unsigned = self.asm, self.op.shift, "u" if self.is_unsigned else ""
        if shift.ndim:
            asm.load(spare, TABLE, "int32", WIDE_LANES)
            asm("vshl.s32", sums, sums, spare)
        elif self.rounds:
            asm(f"vqrshr{unsigned}n{half}.s32", "q0", sums, int(shift))
            return
        elif shift:
            asm("vshr.s32", sums, sums, int(shift))
        asm(f"vqmov{unsigned}n{half}.s32", "q0", sums)
