"""Softmax along the last axis, in lanes of 16 bits."""

from edgegen.graph import Format
from edgegen.kernels.arm.helium.assembler import LANES, WIDE_LANES, HeliumAssembler, lane_bits
from edgegen.kernels.arm.operands import on_stack
from edgegen.kernels.arm.softmax import invert, kernel_of, rows_of
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.common.syntax import element_type
from edgegen.primitives import IntSoftmax
from edgegen.primitives.softmax import CUBIC, FRACTION_BITS

X, Y, READ, WRITE, SCALAR, LENGTH = (f"r{number}" for number in range(6))
COEFFICIENTS = ("r7", "r8", "r9")  # all but the first, which has a vector
LARGEST, LIMIT, MULTIPLIER, FIRST_COEFFICIENT = "q4", "q5", "q6", "q7"


def softmax(layer: Layer) -> Kernel | None:
    op, x = layer.node.op, layer.operands[0].format
    if not isinstance(op, IntSoftmax) or not (sizes := rows_of(layer, op)):
        return None
    asm = HeliumAssembler({"x": f"const {element_type(x)} *", "y": "int16_t *"}, counters=["r11"])
    (rows, length), lanes = sizes, WIDE_LANES if x.is_wide else LANES
    asm("ldr", X, on_stack("x"))
    asm("ldr", Y, on_stack("y"))
    asm.constant(LENGTH, length)
    for register, coefficient in zip(COEFFICIENTS, CUBIC[1:], strict=True):
        asm.constant(register, coefficient % (1 << 16))
    asm.fill(LIMIT, op.farthest, lanes)
    asm.fill(MULTIPLIER, op.multiplier, LANES)
    asm.fill(FIRST_COEFFICIENT, CUBIC[0] % (1 << 16), LANES)
    with asm.repeat(rows):
        _largest(asm, x, lanes)
        if x.is_wide:
            _narrow_distances(asm, op)
        _terms(asm, op, x)
        invert(asm, op, SCALAR, asm.temporary)
        _shares(asm)
        asm.advance(X, length * x.item_bytes)
        asm.advance(Y, length * layer.result.format.item_bytes)
    return kernel_of(asm, rows, length)


def _largest(asm: HeliumAssembler, x: Format, lanes: int) -> None:
    bits = lane_bits(lanes)
    asm.constant(SCALAR, x.low % (1 << bits))
    asm("mov", READ, X)
    with asm.for_each_vector(LENGTH, lanes):
        asm.load("q0", READ, x.dtype, lanes)
        asm(f"vmaxv.s{bits}", SCALAR, "q0")
    asm(f"vdup.{bits}", LARGEST, SCALAR)


def _load_distances(asm: HeliumAssembler, dtype: str, lanes: int) -> None:
    asm.load("q0", READ, dtype, lanes)
    asm(f"vsub.i{lane_bits(lanes)}", "q0", LARGEST, "q0")
    asm(f"vmin.u{lane_bits(lanes)}", "q0", "q0", LIMIT)


def _narrow_distances(asm: HeliumAssembler, op: IntSoftmax) -> None:
    """Those of int32 values wait in the result, in 16 bits."""
    asm("mov", READ, X)
    asm("mov", WRITE, Y)
    with asm.for_each_vector(LENGTH, WIDE_LANES):
        _load_distances(asm, "int32", WIDE_LANES)
        if op.dropped:
            asm("vshr.u32", "q0", "q0", op.dropped)
        asm.store("q0", WRITE, "int16", WIDE_LANES)


def _terms(asm: HeliumAssembler, op: IntSoftmax, x: Format) -> None:
    """Writes them to the result, and leaves their total in SCALAR."""
    asm("mov", READ, Y if x.is_wide else X)
    asm("mov", WRITE, Y)
    asm("mov", SCALAR, 0)
    with asm.for_each_vector(LENGTH, LANES):
        if x.is_wide:
            asm.load("q0", READ, "int16", LANES)
        else:
            _load_distances(asm, x.dtype, LANES)
        # The exponent's upper half goes to q1 and its lower half to q0. Its whole part ends in q1, its fraction in q0.
        asm("vmulh.u16", "q1", "q0", MULTIPLIER)
        asm("vmul.i16", "q0", "q0", MULTIPLIER)
        if beyond := op.point - 16:
            asm("vshr.u16", "q0", "q0", beyond)
            asm("vsli.16", "q0", "q1", 16 - beyond)
            asm("vshr.u16", "q1", "q1", beyond)
        asm("vshr.u16", "q0", "q0", 16 - FRACTION_BITS)
        asm("vmulh.s16", "q2", FIRST_COEFFICIENT, "q0")
        asm("vadd.i16", "q2", "q2", COEFFICIENTS[0])
        asm("vmulh.s16", "q2", "q2", "q0")
        asm("vadd.i16", "q2", "q2", COEFFICIENTS[1])
        # This value is below -32768, so its lane holds 65536 more. That adds the fraction to the product.
        asm("vmulh.u16", "q2", "q2", "q0")
        asm("vsub.i16", "q2", "q2", "q0")
        asm("vadd.i16", "q2", "q2", COEFFICIENTS[2])
        asm("vneg.s16", "q1", "q1")
        asm("vrshl.u16", "q2", "q2", "q1")
        asm("vaddva.u16", SCALAR, "q2")
        asm.store("q2", WRITE, "int16", LANES)


def _shares(asm: HeliumAssembler) -> None:
    asm("vdup.16", "q1", SCALAR)
    asm("mov", READ, Y)
    asm("mov", WRITE, Y)
    with asm.for_each_vector(LENGTH, LANES):
        asm.load("q0", READ, "int16", LANES)
        asm("vrmulh.u16", "q0", "q0", "q1")
        asm.store("q0", WRITE, "int16", LANES)
