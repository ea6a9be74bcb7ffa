"""Interpolated tables, as the lanes of a sweep."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgegen.graph import NARROW_BITS, WIDE_BITS
from edgegen.kernels.arm.dsp.epilogue import Epilogue
from edgegen.kernels.arm.dsp.lane_loop import LOADS, Lane, LaneLoop
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.portable.tables import octave_segment
from edgegen.primitives import Table


def table(layer: Layer, op: Table) -> Kernel | None:
    x, result = layer.operands[0].format, layer.result.format
    if max(np.abs(op.entries).max(), np.abs(np.diff(op.entries)).max()) >= 1 << WIDE_BITS:
        return None
    loop = LaneLoop(layer, table=layer.constant("entries", op.entries, result.dtype))
    bits = WIDE_BITS if result.is_wide else NARROW_BITS
    # No result lies outside the entries, so the type's own range will do.
    epilogue = Epilogue(replace(result, low=-(1 << bits), high=(1 << bits) - 1), 0, is_long=False)
    if op.octave_bits is None and not (x.is_wide or result.is_wide) and 1 < op.knots[1] - op.knots[0] < 1 << bits:
        return _short_steps(loop, layer, op, epilogue)
    return _any_steps(loop, layer, op, epilogue)


def _short_steps(loop: LaneLoop, layer: Layer, op: Table, epilogue: Epilogue) -> Kernel:
    """One SMLAD weighs both knots of a segment, by the distances to them."""
    x, start, span = layer.operands[0].format, int(op.knots[0]), int(np.ptp(op.knots))
    step = int(op.knots[1]) - start
    half, bits, span_bits = loop.literal(step // 2), step.bit_length() - 1, (span - 1).bit_length()
    # USAT clamps to a power of two: it first meets the table's end, and then its start.
    slack = (1 << span_bits) - span
    is_clamped = x.low < start or x.high >= start + span
    moves = [slack - start, *[-slack] * bool(slack)] if is_clamped else [-start]

    def body(lanes: Sequence[Lane]) -> None:
        loop.load("x0", lanes, 0)
        for distance in moves:
            loop.add(lanes, 0, distance)
            loop.each(lanes, *[f"usat {{0}}, #{span_bits}, {{0}}"] * is_clamped)
        loop.each(lanes, f"lsr {{1}}, {{0}}, #{bits}", f"ubfx {{0}}, {{0}}, #0, #{bits}")
        loop.each(lanes, f"ldr {{1}}, [{loop.arguments['table']}, {{1}}, lsl #1]")
        loop.each(lanes, "rsb {0}, {0}, {0}, lsl #16", f"add {{0}}, #{step}", f"smlad {{0}}, {{0}}, {{1}}, {half}")

    return loop.kernel("table", body, 2, replace(epilogue, shift=bits))


def _any_steps(loop: LaneLoop, layer: Layer, op: Table, epilogue: Epilogue) -> Kernel:
    """The way along a segment becomes a fraction of 31 bits, by which SMMLAR multiplies twice the rise."""
    x, result, start, stop = layer.operands[0].format, layer.result.format, int(op.knots[0]), int(op.knots[-1])
    ends = [(start, "lt")] * (x.low < start) + [(stop - 1, "gt")] * (x.high >= stop)
    limits = {condition: loop.literal(end) for end, condition in ends}
    if op.octave_bits is None:
        bits = int(op.knots[1] - start).bit_length() - 1
        first = start >> bits
        locate = [f"asr {{1}}, {{0}}, #{bits}", f"lsl {{0}}, #{32 - bits}"] if bits else ["mov {1}, {0}", "mov {0}, #0"]
    else:
        first, locate = octave_segment(start, op.octave_bits), _in_octaves(op.octave_bits)

    def body(lanes: Sequence[Lane]) -> None:
        loop.load("x0", lanes, 0)
        for condition, limit in limits.items():
            loop.each(lanes, f"cmp {{0}}, {limit}", f"it {condition}", f"mov{condition} {{0}}, {limit}")
        loop.each(lanes, *locate)
        loop.add(lanes, 1, -first)
        item, load = result.item_bytes, LOADS[result.dtype]
        loop.each(lanes, f"add {{1}}, {loop.arguments['table']}, {{1}}, lsl #{item // 2}", "lsr {0}, #1")
        loop.each(lanes, f"{load} {{2}}, [{{1}}, #{item}]", f"{load} {{1}}, [{{1}}]")
        loop.each(lanes, "sub {2}, {1}", "add {2}, {2}", "smmlar {0}, {0}, {2}, {1}")

    return loop.kernel("table", body, 3, epilogue)


def _in_octaves(octave_bits: int) -> list[str]:
    """From a value in {0} to its segment in {1}, and the way along it in the top bits of {0}."""
    step_bits = ["eor {1}, {0}, {0}, asr #31", f"lsr {{2}}, {{1}}, #{octave_bits + 1}", "clz {2}, {2}", "rsb {2}, #32"]
    segment = ["lsr {1}, {2}", f"add {{1}}, {{1}}, {{2}}, lsl #{octave_bits}", "eor {1}, {1}, {0}, asr #31"]
    return [*step_bits, *segment, "rsb {2}, #32", "lsl {0}, {2}"]
