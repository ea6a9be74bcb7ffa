"""Poolings, and sums along an axis other than the last."""

from collections.abc import Mapping
from dataclasses import dataclass

from edgegen.graph import Format
from edgegen.graph.arrays import around
from edgegen.kernels.arm.helium.assembler import LANES, WIDE_LANES, HeliumAssembler, lane_bits
from edgegen.kernels.arm.helium.channels import ByChannel
from edgegen.kernels.arm.instructions import Instruction, if_then
from edgegen.kernels.arm.lines import Line, Routine, always_sees_image, by_lines
from edgegen.kernels.arm.operands import Register, on_stack
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.common.syntax import element_type
from edgegen.primitives import Extreme, IntAveragePool, IntTotal, MaxPool
from edgegen.primitives.accumulator import INT32_MAX

HIGH_HALF_SHIFT = 31  # of the instructions that double a product and keep its upper half
GAIN = "r3"


def max_pool(layer: Layer) -> Kernel | None:
    op, x = layer.node.op, layer.operands[0]
    if not isinstance(op, MaxPool) or not always_sees_image(layer, op.window):
        return None

    def routines(line: Line) -> list[Routine]:
        writer = _Extremes(line, x.shape[3], x.format, largest=True)
        return [writer.routine("max_pool", "The largest value of each window.")]

    return by_lines(layer, op.window, routines)


def average_pool(layer: Layer) -> Kernel | None:
    op, x = layer.node.op, layer.operands[0]
    if not isinstance(op, IntAveragePool) or x.format.is_wide or not always_sees_image(layer, op.window):
        return None
    axes = [(op.window.rows, x.shape[1], op.row_counts), (op.window.cols, x.shape[2], op.col_counts)]
    rows, cols = ({(len(s.taps_inside(at, size)), int(n)) for at, n in enumerate(counts)} for s, size, counts in axes)
    scaling = Scaling.of(int(op.reciprocals.max()), op.shift, x.format.max_magnitude * op.window.taps)
    if scaling is None or any(len(dict(pairs)) < len(pairs) for pairs in (rows, cols)):
        return None  # a line knows only its taps, so the divisor must follow from those

    def routines(line: Line) -> list[Routine]:
        gains = {taps: int(op.reciprocals[count * dict(cols)[len(line.columns)]]) for taps, count in sorted(rows)}
        writer = _Means(line, x.shape[3], x.format, layer.result.format, scaling, gains)
        return [writer.routine("average_pool", "The mean of each window.")]

    return by_lines(layer, op.window, routines)


def across_vectors(layer: Layer) -> Kernel | None:
    op, x, result = layer.node.op, layer.operands[0], layer.result.format
    if not isinstance(op, IntTotal | Extreme):
        return None
    outer, length, inner = around(x.shape, op.axis)
    if inner == 1:
        return None
    step, types = (
        inner * x.format.item_bytes,
        {"x": f"const {element_type(x.format)} *", "y": f"{element_type(result)} *"},
    )
    line = Line(range(1), length, outer, 0, step, length * step, inner * result.item_bytes, 0, False, False, types)
    if isinstance(op, Extreme):
        writer: ByChannel = _Extremes(line, inner, x.format, largest=op.largest)
    elif not (op.squares or op.dropped) and (
        scaling := Scaling.of(op.multiplier, op.shift, x.format.max_magnitude * length)
    ):
        writer = _Means(line, inner, x.format, result, scaling, {length: op.multiplier})
    else:
        return None
    function = writer.function(op.name, f"Reduces {length} rows of {inner} values to one.")
    return Kernel(f"{function.name}(x0, y);", (function,))


@dataclass(frozen=True)
class Scaling:
    """An exact product with a rounding shift, by instructions that shift by 31: the factors make up the rest."""

    value_shift: int
    gain_shift: int
    later_shift: int

    @staticmethod
    def of(largest_gain: int, shift: int, bound: int) -> "Scaling | None":
        missing = max(HIGH_HALF_SHIFT - shift, 0)
        gain_shift = min(missing, HIGH_HALF_SHIFT - abs(largest_gain).bit_length())
        if gain_shift < 0 or bound << missing - gain_shift > INT32_MAX or shift > 2 * HIGH_HALF_SHIFT:
            return None
        return Scaling(missing - gain_shift, gain_shift, max(shift - HIGH_HALF_SHIFT, 0))

    def apply(self, asm: HeliumAssembler, vector: Register) -> None:
        if self.later_shift:
            asm("vqdmulh.s32", vector, vector, GAIN)
            asm("vrshr.s32", vector, vector, self.later_shift)
            return
        if self.value_shift:
            asm("vshl.i32", vector, vector, self.value_shift)
        asm("vqrdmulh.s32", vector, vector, GAIN)


class _Extremes(ByChannel):
    def __init__(self, line: Line, channels: int, format: Format, *, largest: bool) -> None:
        super().__init__(line, channels, format, format)
        self.largest, self.lanes = largest, WIDE_LANES if format.is_wide else LANES

    def prepare(self) -> None:
        self.asm.fill("q1", self.x.low if self.largest else self.x.high, self.lanes)

    def start(self) -> None:
        self.asm("vmov", "q0", "q1")

    def tap(self) -> None:
        self.asm(f"{'vmax' if self.largest else 'vmin'}.s{lane_bits(self.lanes)}", "q0", "q0", "q2")

    def finish(self, *, masked: bool) -> None:
        pass


class _Means(ByChannel):
    """`gains` goes by the number of tap rows."""

    lanes = WIDE_LANES

    def __init__(
        self, line: Line, channels: int, x: Format, result: Format, scaling: Scaling, gains: Mapping[int, int]
    ) -> None:
        super().__init__(line, channels, x, result)
        self.scaling, self.gains = scaling, gains

    def prepare(self) -> None:
        asm = self.asm
        for index, (rows, gain) in enumerate(self.gains.items()):
            asm.constant("r4" if index else GAIN, gain << self.scaling.gain_shift)
            if index:
                asm.constant("r5", rows)
                asm("ldr", "r6", on_stack("rows"))
                asm.emit(if_then(Instruction("cmp", "r5", "r6"), "eq", Instruction("mov", GAIN, "r4")))
        asm.prepare_clamp(self.result, self.lanes)

    def start(self) -> None:
        self.asm("vmov.i32", "q0", 0)

    def tap(self) -> None:
        self.asm("vadd.i32", "q0", "q0", "q2")

    def finish(self, *, masked: bool) -> None:
        self.scaling.apply(self.asm, "q0")
        self.asm.clamp("q0", self.lanes)
