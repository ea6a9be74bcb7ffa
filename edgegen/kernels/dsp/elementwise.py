"""Sums, products and evenly spaced tables."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from edgegen.graph import NARROW_BITS
from edgegen.kernels.dsp.assembly import OutOfReach
from edgegen.kernels.dsp.ending import Ending
from edgegen.kernels.dsp.sweep import Lane, Sweep
from edgegen.kernels.kernel import Kernel, Layer
from edgegen.primitives import IntProduct, IntSum, Table
from edgegen.primitives.accumulator import INT32_MAX

FEWEST_ELEMENTS = 8  # that repay a call


def elementwise(layer: Layer) -> Kernel | None:
    if layer.result.size >= FEWEST_ELEMENTS and layer.result.format.dtype in ("int16", "int32"):
        with suppress(OutOfReach):
            match op := layer.node.op:
                case IntSum():
                    return _sum(layer, op)
                case IntProduct():
                    return _product(layer, op)
                case Table():
                    return _table(layer, op)
    return None


def _sum(layer: Layer, op: IntSum) -> Kernel | None:
    if max(np.abs(gain).max() for gain in op.gains) > INT32_MAX:
        return None
    is_long = op.reach([x.format for x in layer.operands]) > INT32_MAX
    words = {"bias": op.bias}
    if is_long:
        words = {"bias_low": (op.bias + (1 << 31)) % (1 << 32) - (1 << 31), "bias_high": op.bias >> 32}
    constants = {**{f"gain{index}": gain for index, gain in enumerate(op.gains)}, **words}
    sweep = Sweep(layer, {role: np.asarray(array) for role, array in constants.items()})
    literals = {role: sweep.literal(int(array)) for role, array in constants.items() if not array.ndim}
    # With a literal bias, the first operand can go straight into the register of the sum.
    is_direct = "bias" in literals
    x_at = len(words) if len(op.gains) > 1 or not is_direct else 0
    gain_at = x_at + 1

    def body(lanes: Sequence[Lane]) -> None:
        for register, role in enumerate(words):
            if role not in literals:
                sweep.load(role, lanes, register)
            elif not is_direct:
                sweep.each(lanes, f"mov {{{register}}}, {literals[role]}")
        for index in range(len(op.gains)):
            sweep.load(f"x{index}", lanes, x_at)
            if (role := f"gain{index}") not in literals:
                sweep.load(role, lanes, gain_at)
            factors = f"{{{x_at}}}, {literals.get(role, f'{{{gain_at}}}')}"
            start = literals["bias"] if is_direct and index == 0 else "{0}"
            sweep.each(lanes, f"smlal {{0}}, {{1}}, {factors}" if is_long else f"mla {{0}}, {factors}, {start}")

    registers = gain_at + any(gain.ndim for gain in op.gains)
    return sweep.kernel("sum", body, registers, Ending(layer.result.format, op.shift, is_long))


def _product(layer: Layer, op: IntProduct) -> Kernel | None:
    reach = layer.operands[0].format.reach * layer.operands[1].format.reach
    if op.shift.ndim and reach > INT32_MAX:
        return None
    sweep, shift = Sweep(layer, op.constants()), 0 if op.shift.ndim else int(op.shift)
    half = 1 << shift >> 1
    is_long = reach + half > INT32_MAX
    if is_long:
        rounding = [f"adds {{0}}, #{half}", "adc {1}, {1}, #0"] if shift <= 32 else [f"add {{1}}, #{half >> 32}"]
        multiply = ["smull {0}, {1}, {0}, {1}", *rounding]
    else:
        multiply = [f"mla {{0}}, {{0}}, {{1}}, {sweep.literal(half)}"]

    def body(lanes: Sequence[Lane]) -> None:
        sweep.load("x0", lanes, 0)
        sweep.load("x1", lanes, 1)
        sweep.each(lanes, *multiply)
        if op.shift.ndim:  # the carry is the last bit shifted out, which rounds; a shift by zero leaves it as it was
            sweep.load("shift", lanes, 1)
            clear_carry = ["cmn {0}, #0"] * (not op.shift.all())
            sweep.each(lanes, *clear_carry, "asrs {0}, {0}, {1}", "adc {0}, {0}, #0")

    return sweep.kernel("product", body, 2, Ending(layer.result.format, shift, is_long))


def _table(layer: Layer, op: Table) -> Kernel | None:
    """One SMLAD weighs both knots of a segment, by the distances to them."""
    x, result, start, span = layer.operands[0].format, layer.result.format, int(op.knots[0]), int(np.ptp(op.knots))
    step = int(op.knots[1]) - start
    if op.octave_bits is not None or x.is_wide or result.is_wide or not 1 < step < 1 << NARROW_BITS:
        return None
    sweep = Sweep(layer, table=layer.constant("entries", op.entries, result.dtype))
    half, bits, span_bits = sweep.literal(step // 2), step.bit_length() - 1, (span - 1).bit_length()
    # USAT clamps to a power of two: it first meets the table's end, and then its start.
    slack = (1 << span_bits) - span
    is_clamped = x.low < start or x.high >= start + span
    moves = [slack - start, *[-slack] * bool(slack)] if is_clamped else [-start]

    def body(lanes: Sequence[Lane]) -> None:
        sweep.load("x0", lanes, 0)
        for distance in moves:
            for lane in lanes:
                sweep.assembly.add(lane[0], distance)
            sweep.each(lanes, *[f"usat {{0}}, #{span_bits}, {{0}}"] * is_clamped)
        sweep.each(lanes, f"lsr {{1}}, {{0}}, #{bits}", f"ubfx {{0}}, {{0}}, #0, #{bits}")
        sweep.each(lanes, f"ldr {{1}}, [{sweep.arguments['table']}, {{1}}, lsl #1]")
        sweep.each(lanes, "rsb {0}, {0}, {0}, lsl #16", f"add {{0}}, #{step}", f"smlad {{0}}, {{0}}, {{1}}, {half}")

    any_value = replace(result, low=-(1 << NARROW_BITS), high=(1 << NARROW_BITS) - 1)
    return sweep.kernel("table", body, 2, Ending(any_value, bits, is_long=False))
