"""The probabilities of a support vector machine's classes."""

from edgegen.graph import NARROW_BITS
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.common.syntax import rounded, saturated
from edgegen.primitives.coupling import LIMIT, IntCoupling
from edgegen.resources import render


def coupling(layer: Layer, op: IntCoupling) -> Kernel:
    body = render(
        "kernels/coupling.c",
        op=op,
        rows=layer.result.shape[0],
        limit=LIMIT,
        times=lambda a, b: f"clamp_long(long_product({a}, {b}) >> {op.frac_bits}, {-LIMIT}, {LIMIT})",
        reciprocal=lambda x: f"power_over({2 * op.frac_bits}, clamp({x}, {op.least_divisor}, {LIMIT}))",
        result=saturated(rounded("share", op.frac_bits - NARROW_BITS), layer.result.format),
    )
    return Kernel(body, scratch_bytes=4 * op.classes * (op.classes + 1))
