"""The terms of a Softmax on ARMv6-M. The largest value, the division and the shares are left to C."""

from edgegen.kernels.arm.operands import Address, on_stack
from edgegen.kernels.arm.softmax import rows_of
from edgegen.kernels.arm.thumb.baseline import BaselineAssembler
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.portable import along_axis
from edgegen.primitives import IntSoftmax
from edgegen.primitives.softmax import CUBIC, FRACTION_BITS

X, Y, LARGEST, T, FRACTION, POWER, MULTIPLIER, INDEX = (f"r{number}" for number in range(8))
COEFFICIENTS, FARTHEST, TOTAL = ("r8", "r9", "r10", "r11"), "r12", "lr"
SHORTEST_ROW = 8  # that repays a call
LONGEST_SHIFT = 255  # that a register can give


def softmax(layer: Layer) -> Kernel | None:
    op, x = layer.node.op, layer.operands[0].format
    if not isinstance(op, IntSoftmax) or x.dtype != "int16" or not (sizes := rows_of(layer, op)):
        return None
    if (length := sizes[1]) < SHORTEST_ROW:
        return None
    asm = BaselineAssembler({"x": "const int16_t *", "y": "int16_t *", "largest": "int32_t ", "total": "uint32_t *"})
    for register, value in zip((*COEFFICIENTS, FARTHEST, TOTAL), (*CUBIC, op.farthest, 0), strict=True):
        asm.constant(T, value)
        asm("mov", register, T)
    asm.constant(MULTIPLIER, op.multiplier)
    asm.constant(INDEX, -2 * length)  # the first three arguments are still in their registers
    asm("subs", X, INDEX)
    asm("subs", Y, INDEX)
    with asm.until_zero():
        asm("ldrsh", T, Address(X, INDEX))
        asm("subs", T, LARGEST, T)
        if (x.high - x.low) * op.multiplier >> op.point > LONGEST_SHIFT:
            asm("cmp", T, FARTHEST)
            asm("bls", (near := asm.new_label()).ahead)
            asm("mov", T, FARTHEST)
            asm.emit(near)
        _power_of_half(asm, op)
        asm("add", TOTAL, POWER)
        asm("strh", POWER, Address(Y, INDEX))
        asm("adds", INDEX, 2)
    asm("ldr", X, on_stack("total"))
    asm("mov", T, TOTAL)
    asm("str", T, Address(X))
    return along_axis.softmax(
        layer, op, asm.function("softmax_terms", f"The {length} terms of a row, and their total.")
    )


def _power_of_half(asm: BaselineAssembler, op: IntSoftmax) -> None:
    """From a distance in T to its term in POWER."""
    asm("muls", T, MULTIPLIER, T)
    asm("lsls", FRACTION, T, 32 - op.point)
    asm("lsrs", FRACTION, 32 - FRACTION_BITS)
    asm("lsrs", T, op.point)
    asm("mov", POWER, COEFFICIENTS[0])
    for coefficient in COEFFICIENTS[1:]:
        asm("muls", POWER, FRACTION, POWER)
        asm("asrs", POWER, 16)
        asm("add", POWER, coefficient)
    asm("lsls", POWER, 1)
    asm("lsrs", POWER, T)
    asm("adds", POWER, 1)
    asm("lsrs", POWER, 1)
