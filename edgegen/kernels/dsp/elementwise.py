"""Sums, products and tables, as the lanes of a sweep."""

from collections.abc import Sequence
from math import prod

import numpy as np

from edgegen.kernels.dsp.assembly import if_in_reach
from edgegen.kernels.dsp.ending import Ending
from edgegen.kernels.dsp.sweep import Lane, Sweep
from edgegen.kernels.dsp.tables import table
from edgegen.kernels.kernel import Kernel, Layer
from edgegen.primitives import IntProduct, IntSum, Table
from edgegen.primitives.accumulator import INT32_MAX

FEWEST_ELEMENTS = 8  # that repay a call


def elementwise(layer: Layer) -> Kernel | None:
    if layer.result.size < FEWEST_ELEMENTS or layer.result.format.dtype not in ("int16", "int32"):
        return None
    return if_in_reach(layer, {IntSum: _sum, IntProduct: _product, Table: table})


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
    reaches = [x.format.reach for x in layer.operands]
    if op.shift.ndim and prod(reaches) <= INT32_MAX:
        return _product_with_shifts(layer, op)
    # Raising the smaller factor gives all channels the same shift.
    shift, smaller = int(op.shift.max()), reaches.index(min(reaches))
    if reaches[smaller] << int(np.ptp(op.shift)) > INT32_MAX:
        return None
    sweep, half = Sweep(layer, {"raise_by": np.asarray(shift - op.shift)}), 1 << shift >> 1
    if is_long := prod(reaches) + half > INT32_MAX:
        rounding = [f"adds {{0}}, #{half}", "adc {1}, {1}, #0"] if shift <= 32 else [f"add {{1}}, #{half >> 32}"]
        multiply = ["smull {0}, {1}, {0}, {1}", *rounding]
    else:
        multiply = [f"mla {{0}}, {{0}}, {{1}}, {sweep.literal(half)}"]

    def body(lanes: Sequence[Lane]) -> None:
        sweep.load(f"x{smaller}", lanes, 0)
        if op.shift.ndim:
            sweep.load("raise_by", lanes, 1)
            sweep.each(lanes, "lsl {0}, {1}")
        sweep.load(f"x{1 - smaller}", lanes, 1)
        sweep.each(lanes, *multiply)

    return sweep.kernel("product", body, 2, Ending(layer.result.format, shift, is_long))


def _product_with_shifts(layer: Layer, op: IntProduct) -> Kernel:
    """The last bit shifted out becomes the carry, and rounds. A shift by zero leaves the carry as it was."""
    sweep, clear_carry = Sweep(layer, op.constants()), ["cmn {0}, #0"] * (not op.shift.all())

    def body(lanes: Sequence[Lane]) -> None:
        sweep.load("x0", lanes, 0)
        sweep.load("x1", lanes, 1)
        sweep.each(lanes, "mul {0}, {0}, {1}")
        sweep.load("shift", lanes, 1)
        sweep.each(lanes, *clear_carry, "asrs {0}, {0}, {1}", "adc {0}, {0}, #0")

    return sweep.kernel("product", body, 2, Ending(layer.result.format, 0, is_long=False))
