"""Interpolation between two taps, as in a linear Resize. C picks the taps, and a function blends their runs."""

from edgegen.graph.arrays import around
from edgegen.kernels.arm.helium.assembler import LANES, HeliumAssembler
from edgegen.kernels.arm.operands import Address
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.portable import along_axis
from edgegen.primitives import IntResample

FIRST, SECOND, Y, WEIGHTS = "r0", "r1", "r2", "r3"  # the arguments, in the registers in which they come
LONGEST_SHIFT = 16


def resample(layer: Layer) -> Kernel | None:
    op = layer.node.op
    if not isinstance(op, IntResample) or op.indices.shape[1] != 2 or not 0 < op.shift <= LONGEST_SHIFT:
        return None
    inner = around(layer.operands[0].shape, op.axis)[2]
    # After an odd length, the predicate would cut a lane of 32 bits in half.
    if inner < LANES or inner % 2 or along_axis.resample_may_saturate(layer, op):
        return None
    pointers = {"first": "const int16_t *", "second": "const int16_t *", "y": "int16_t *"}
    asm = HeliumAssembler(pointers | {"weights": "const int16_t *"})
    for vector, offset in {"q2": 0, "q3": 2}.items():
        asm("ldrh", asm.temporary, Address(WEIGHTS, offset))
        asm("vdup.16", vector, asm.temporary)
    asm.constant(asm.temporary, inner)
    with asm.for_each_vector(asm.temporary, LANES):
        asm.load("q0", FIRST, "int16", LANES)
        asm.load("q1", SECOND, "int16", LANES)
        for half, total in {"b": "q4", "t": "q0"}.items():
            asm(f"vmull{half}.s16", total, "q0", "q2")
            asm(f"vmull{half}.s16", "q5", "q1", "q3")
            asm("vadd.i32", total, total, "q5")
            asm(f"vrshrn{half}.i32", "q4", total, op.shift)
        asm.store("q4", Y, "int16", LANES)
    return along_axis.resample(layer, op, asm.function("blend", f"Blends two runs of {inner} elements."))
