"""What the kernels of a Softmax along the last axis share. They go over each row for its largest value, its terms and
their shares."""

from edgegen.graph import NARROW_BITS
from edgegen.graph.arrays import around
from edgegen.kernels.arm.framed import ThumbAssembler
from edgegen.kernels.arm.instructions import Instruction, if_then
from edgegen.kernels.arm.operands import OperandShift, Register
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.primitives import IntSoftmax


def rows_of(layer: Layer, op: IntSoftmax) -> tuple[int, int] | None:
    """Their number and their length, if each lies in one piece and the multiplier fits an int16."""
    rows, length, inner = around(layer.operands[0].shape, op.axis)
    return (rows, length) if inner == 1 and op.multiplier < 1 << NARROW_BITS else None


def invert(asm: ThumbAssembler, op: IntSoftmax, total: Register, spare: Register) -> None:
    """Turns the total into its reciprocal."""
    asm.constant(spare, op.dividend)
    asm("add", spare, spare, total, OperandShift("lsr", 1))
    asm("udiv", total, spare, total)
    asm.constant(spare, op.largest_reciprocal)
    asm.emit(if_then(Instruction("cmp", total, spare), "hi", Instruction("mov", total, spare)))


def kernel_of(asm: ThumbAssembler, rows: int, length: int) -> Kernel:
    function = asm.function("softmax", f"Softmax over each of {rows} rows of {length}.")
    return Kernel(f"{function.name}(x0, y);", (function,))
