"""Kernels for delay lines. They nearly always run in place, in the state."""

from edgegen.graph.arrays import around
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.primitives import AdvanceHeads, RingRead, RingWrite, Shift
from edgegen.resources import render


def shift(layer: Layer, op: Shift, a_word: int | None = None) -> Kernel:
    """Given the elements of `a_word`, the old steps move by `copy_words`, which goes upwards and so may overlap."""
    outer, length, inner = around(layer.result.shape, op.axis)
    new = layer.operands[1].shape[op.axis] * inner
    return Kernel(render("kernels/shift.c", outer=outer, size=length * inner, new=new, a_word=a_word))


def advance(layer: Layer, op: AdvanceHeads) -> Kernel:
    return Kernel(render("kernels/advance.c", rings=list(zip(op.hops, op.lengths, strict=True))))


def ring_write(layer: Layer, op: RingWrite) -> Kernel:
    outer, length, inner = around(layer.result.shape, op.axis)
    count = layer.operands[2].shape[op.axis]
    return Kernel(render("kernels/ring_write.c", outer=outer, length=length, inner=inner, count=count, head=op.head))


def ring_read(layer: Layer, op: RingRead) -> Kernel:
    outer, length, inner = around(layer.operands[0].shape, op.axis)
    steps = layer.constant("steps", op.steps)
    sizes = {"outer": outer, "length": length, "inner": inner, "count": len(op.steps)}
    return Kernel(render("kernels/ring_read.c", steps=steps.name, head=op.head, **sizes), (steps,))
