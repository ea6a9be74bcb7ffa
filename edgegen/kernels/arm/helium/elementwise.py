"""Sums, products and interpolated tables."""

from dataclasses import replace

import numpy as np

from edgegen.graph import NARROW_BITS, WIDE_BITS, Format
from edgegen.kernels.arm.assembler import if_it_fits
from edgegen.kernels.arm.helium.assembler import LANES, WIDE_LANES, item_bytes
from edgegen.kernels.arm.helium.vector_loop import VectorLoop
from edgegen.kernels.arm.instructions import Instruction
from edgegen.kernels.arm.operands import Address, OperandShift, Register
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.portable.tables import octave_segment
from edgegen.primitives import IntProduct, IntSum, Table
from edgegen.primitives.accumulator import INT32_MAX

LONGEST_SHIFT = 32


def elementwise(layer: Layer) -> Kernel | None:
    return if_it_fits(layer, {IntSum: _sum, IntProduct: _product, Table: _table})


def _sum(layer: Layer, op: IntSum) -> Kernel | None:
    """If it is too large for a lane, the bits of each operand that the shift keeps are summed apart from the rest."""
    formats, below = [x.format for x in layer.operands], (1 << op.shift) - 1
    upper, lower = (replace(op, bias=np.asarray(bias)) for bias in (op.bias >> op.shift, op.bias & below))
    is_split = op.accumulator_bound(formats) > INT32_MAX
    if is_split:
        lower_bound = lower.accumulator_bound([Format.integers(0, below)] * len(formats))
        upper_bound = upper.accumulator_bound([Format.integers(f.low >> op.shift, f.high >> op.shift) for f in formats])
        if max(below, lower_bound, upper_bound + (lower_bound >> op.shift) + 1) > INT32_MAX:
            return None
    loop = VectorLoop(layer, {**lower.constants(), "upper_bias": upper.bias} if is_split else op.constants())
    asm, literals = loop.asm, loop.literals()
    asm.prepare_clamp(layer.result.format, WIDE_LANES)
    if is_split:
        asm.fill("q5", below, WIDE_LANES)
    terms = {"q0": "q1", "q4": "q3"} if is_split else {"q0": "q1"}  # by the sum that they join

    def body() -> None:
        for total, bias in zip(terms, ("bias", "upper_bias"), strict=False):
            if bias in literals:
                asm("vdup.32", total, literals[bias])
            else:
                loop.load(total, bias)
        for index in range(len(op.gains)):
            loop.load("q1", f"x{index}")
            if is_split:
                asm("vshr.s32", "q3", "q1", op.shift)
                asm("vand", "q1", "q1", "q5")
            if (gain := f"gain{index}") in literals:
                for total, term in terms.items():
                    asm("vmla.s32", total, term, literals[gain])
            else:
                loop.load("q2", gain)
                for total, term in terms.items():
                    asm("vmul.i32", term, term, "q2")
                    asm("vadd.i32", total, total, term)
        if op.shift:
            asm("vshr.s32", "q0", "q0", min(op.shift, LONGEST_SHIFT))
        if is_split:
            asm("vadd.i32", "q0", "q0", "q4")
        asm.clamp("q0", WIDE_LANES)

    return loop.kernel("sum", body)


def _product(layer: Layer, op: IntProduct) -> Kernel | None:
    by_width = sorted(enumerate(x.format for x in layer.operands), key=lambda pair: pair[1].is_wide)
    (narrower, a), (wider, b) = by_width
    is_long = a.max_magnitude * b.max_magnitude > INT32_MAX
    if is_long and (a.is_wide or b.max_magnitude > 1 << WIDE_BITS):
        return None
    loop = VectorLoop(layer, {"left_shift": np.asarray(-op.shift)})
    asm, literals = loop.asm, loop.literals()
    asm.prepare_clamp(layer.result.format, WIDE_LANES)
    multiply = _long_product(loop) if is_long else _short_product()
    if literals:
        asm("vdup.32", "q4", literals["left_shift"])

    def body() -> None:
        loop.load("q0", f"x{wider}")
        loop.load("q1", f"x{narrower}")
        if not literals:
            loop.load("q4", "left_shift")
        asm.emit(*multiply)
        asm.clamp("q0", WIDE_LANES)

    return loop.kernel("product", body)


def _short_product() -> list[Instruction]:
    """Of q0 and q1, shifted left by q4."""
    return [Instruction("vmul.i32", "q0", "q0", "q1"), Instruction("vrshl.s32", "q0", "q0", "q4")]


def _long_product(loop: VectorLoop) -> list[Instruction]:
    """Of q0 and the int16 values in q1, shifted left by q4. Its lowest 15 bits go apart from the others.

    Whichever of the two parts loses bits to the shift is rounded, and the other is then exact, or zero.
    """
    loop.asm.fill("q5", (1 << NARROW_BITS) - 1, WIDE_LANES)
    return [
        Instruction("vmul.i32", "q2", "q0", "q1"),
        Instruction("vand", "q2", "q2", "q5"),
        Instruction("vrshl.s32", "q2", "q2", "q4"),
        Instruction("vshl.i32", "q1", "q1", 16),
        Instruction("vqdmulh.s32", "q0", "q0", "q1"),
        Instruction("vadd.i32", "q3", "q4", loop.literal(NARROW_BITS)),
        Instruction("vqrshl.s32", "q0", "q0", "q3"),
        Instruction("vqadd.s32", "q0", "q0", "q2"),
    ]


def _table(layer: Layer, op: Table) -> Kernel | None:
    """Both knots of a segment are gathered. The way between them is a fraction, which multiplies with rounding."""
    x, result = layer.operands[0].format, layer.result.format
    start, step_bits = int(op.knots[0]), int(op.knots[1] - op.knots[0]).bit_length() - 1
    largest_rise = int(np.abs(np.diff(op.entries)).max())
    if largest_rise > INT32_MAX or result.item_bytes == 1:
        return None
    is_even, entries = op.octave_bits is None, layer.constant("entries", op.entries, result.dtype)
    is_narrow = is_even and not (x.is_wide or result.is_wide) and max(largest_rise >> NARROW_BITS, step_bits >> 4) == 0
    lanes, bits = (LANES, 16) if is_narrow and abs(start) <= 1 << NARROW_BITS else (WIDE_LANES, 32)
    loop = VectorLoop(layer, lanes=lanes, table=entries)
    asm, size, knots = loop.asm, item_bytes(result.dtype), loop.pointers["table"]
    for vector, end in (("q4", x.low), ("q5", x.high)):
        asm.fill(vector, int(np.clip(end, start, op.knots[-1] - 1)), lanes)
    next_knots = loop.literal(size)
    asm("add", next_knots, next_knots, knots)
    if op.octave_bits is None:
        locate = _in_even_steps(loop.literal(start), step_bits, bits)
    else:
        locate = _in_octaves(loop, op.octave_bits, octave_segment(start, op.octave_bits))
    gather = f"vldr{'w' if size == 4 else 'h'}.{'s' if 8 * size < bits else 'u'}{bits}"

    def body() -> None:
        loop.load("q3", "x0")
        asm(f"vmax.s{bits}", "q3", "q3", "q4")
        asm(f"vmin.s{bits}", "q3", "q3", "q5")
        asm.emit(*locate)
        asm(f"vshr.u{bits}", "q3", "q3", 1)
        asm(gather, "q0", Address(knots, "q2", OperandShift("uxtw", size // 2)))
        asm(gather, "q1", Address(next_knots, "q2", OperandShift("uxtw", size // 2)))
        asm(f"vsub.i{bits}", "q1", "q1", "q0")
        asm(f"vqrdmulh.s{bits}", "q1", "q1", "q3")
        asm(f"vadd.i{bits}", "q0", "q0", "q1")

    return loop.kernel("table", body)


def _in_even_steps(start: Register, step_bits: int, bits: int) -> list[Instruction]:
    """From a value in q3 to its segment in q2, and the way along that in the top bits of q3."""
    distance = Instruction(f"vsub.i{bits}", "q2", "q3", start)
    if not step_bits:
        return [distance, Instruction("vmov.i32", "q3", 0)]
    return [
        distance,
        Instruction(f"vshr.u{bits}", "q2", "q2", step_bits),
        Instruction(f"vshl.i{bits}", "q3", "q3", bits - step_bits),
    ]


def _in_octaves(loop: VectorLoop, octave_bits: int, first_segment: int) -> list[Instruction]:
    """Likewise, by the arithmetic of `octave_segment`."""
    word, octave, first = (loop.literal(value) for value in (32, -1 << octave_bits, first_segment))
    return [
        Instruction("vshr.s32", "q0", "q3", 31),  # the sign
        Instruction("veor", "q2", "q3", "q0"),  # the magnitude
        Instruction("vshr.u32", "q1", "q2", octave_bits + 1),
        Instruction("vclz.i32", "q1", "q1"),  # 32 less the bits of a step
        Instruction("vshl.u32", "q3", "q3", "q1"),
        Instruction("vsub.i32", "q1", "q1", word),  # minus the bits of a step, which shifts to the right
        Instruction("vshl.u32", "q2", "q2", "q1"),
        Instruction("vmla.s32", "q2", "q1", octave),
        Instruction("veor", "q2", "q2", "q0"),
        Instruction("vsub.i32", "q2", "q2", first),
    ]
