"""Softmax along the last axis, in three passes over each row: its largest value, its terms, and their shares."""

from edgegen.graph import NARROW_BITS
from edgegen.graph.arrays import around
from edgegen.kernels.arm.helium.assembler import WIDE_LANES, HeliumAssembler
from edgegen.kernels.arm.operands import TOP_BIT, Address, OperandShift, Register, on_stack
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.common.syntax import element_type
from edgegen.primitives import IntSoftmax
from edgegen.primitives.softmax import EXPONENT_FRAC_BITS, HALVINGS, POWERS, SEGMENT_BITS

X, Y, READ, WRITE, SCALAR, KNOTS, NEXT_KNOTS, MULTIPLIER, LENGTH = (f"r{number}" for number in range(9))
REST_BITS = EXPONENT_FRAC_BITS - SEGMENT_BITS


def softmax(layer: Layer) -> Kernel | None:
    op, x = layer.node.op, layer.operands[0]
    if not isinstance(op, IntSoftmax):
        return None
    rows, length, inner = around(x.shape, op.axis)
    if inner > 1:
        return None
    powers = layer.constant("powers", POWERS, "uint16")
    parameters = {"x": f"const {element_type(x.format)} *", "y": "int16_t *", "powers": "const uint16_t *"}
    asm = HeliumAssembler(parameters, counters=["r11"])
    for register, parameter in zip((X, Y, KNOTS), parameters, strict=True):
        asm("ldr", register, on_stack(parameter))
    asm("add", NEXT_KNOTS, KNOTS, 2)
    asm.constant(MULTIPLIER, op.multiplier)
    asm.constant(LENGTH, length)
    for vector, value in {"q5": op.farthest, "q6": HALVINGS, "q7": (1 << NARROW_BITS) - 1}.items():
        asm.fill(vector, value, WIDE_LANES)
    with asm.repeat(rows):
        _largest(asm, x.format.dtype, x.format.low)
        _terms(asm, op, x.format.dtype)
        _shares(asm, op)
        asm.advance(X, length * x.format.item_bytes)
        asm.advance(Y, length * layer.result.format.item_bytes)
    function = asm.function("softmax", f"Softmax over each of {rows} rows of {length}.")
    return Kernel(f"{function.name}(x0, y, {powers.name});", (powers, function))


def _largest(asm: HeliumAssembler, dtype: str, lowest: int) -> None:
    """Leaves it in q4."""
    asm.constant(SCALAR, lowest)
    asm("mov", READ, X)
    with asm.for_each_vector(LENGTH, WIDE_LANES):
        asm.load("q0", READ, dtype, WIDE_LANES)
        asm("vmaxv.s32", SCALAR, "q0")
    asm("vdup.32", "q4", SCALAR)


def _terms(asm: HeliumAssembler, op: IntSoftmax, dtype: str) -> None:
    """Writes them to the result, and leaves their total in SCALAR."""
    asm("mov", READ, X)
    asm("mov", WRITE, Y)
    asm("mov", SCALAR, 0)
    with asm.for_each_vector(LENGTH, WIDE_LANES):
        asm.load("q3", READ, dtype, WIDE_LANES)
        # The exponent: how many times the term is to be halved.
        asm("vsub.i32", "q3", "q4", "q3")
        asm("vmin.u32", "q3", "q3", "q5")
        if op.dropped:
            asm("vshr.u32", "q3", "q3", op.dropped)
        asm("vmul.i32", "q3", "q3", MULTIPLIER)
        if op.shift:
            asm("vshr.u32", "q3", "q3", op.shift)
        # Its fraction goes through the table.
        _bit_field(asm, "q2", "q3", REST_BITS, SEGMENT_BITS)
        asm("vldrh.u32", "q0", Address(KNOTS, "q2", OperandShift("uxtw", 1)))
        asm("vldrh.u32", "q1", Address(NEXT_KNOTS, "q2", OperandShift("uxtw", 1)))
        _bit_field(asm, "q2", "q3", 0, REST_BITS)
        asm("vsub.i32", "q1", "q0", "q1")
        asm("vmul.i32", "q1", "q1", "q2")
        asm("vshr.u32", "q1", "q1", REST_BITS)
        asm("vsub.i32", "q0", "q0", "q1")
        # Its integer part is a shift.
        asm("vshr.u32", "q3", "q3", EXPONENT_FRAC_BITS)
        asm("vmin.u32", "q3", "q3", "q6")
        asm("vmvn", "q3", "q3")
        asm("vrshl.u32", "q0", "q0", "q3")
        asm("vmin.u32", "q0", "q0", "q7")
        asm("vaddva.u32", SCALAR, "q0")
        asm.store("q0", WRITE, "int16", WIDE_LANES)


def _shares(asm: HeliumAssembler, op: IntSoftmax) -> None:
    """The total loses the bits by which it exceeds 16, and so does each product with its reciprocal."""
    excess, t = "r9", asm.temporary
    asm("lsr", t, SCALAR, 16)
    asm("clz", t, t)
    asm("rsb", excess, t, 32)
    asm("lsr", SCALAR, SCALAR, excess)
    asm("mov", t, TOP_BIT)
    asm("udiv", SCALAR, t, SCALAR)
    asm("rsb", excess, excess, 0)
    asm.fill("q4", (1 << op.frac_bits) - 1, WIDE_LANES)
    asm("mov", READ, Y)
    asm("mov", WRITE, Y)
    with asm.for_each_vector(LENGTH, WIDE_LANES):
        asm.load("q0", READ, "int16", WIDE_LANES)
        asm("vmul.i32", "q0", "q0", SCALAR)
        asm("vshl.u32", "q0", excess)
        asm("vrshr.u32", "q0", "q0", 31 - op.frac_bits)
        asm("vmin.u32", "q0", "q0", "q4")
        asm.store("q0", WRITE, "int16", WIDE_LANES)


def _bit_field(asm: HeliumAssembler, result: Register, vector: Register, lowest: int, bits: int) -> None:
    asm("vshl.i32", result, vector, 32 - lowest - bits)
    asm("vshr.u32", result, result, 32 - bits)
