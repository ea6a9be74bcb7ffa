"""A filter bank, such as a mel scale: each filter has weights for a short band of its 32-bit inputs alone."""

import numpy as np

from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.common.syntax import element_type, saturated, shifted
from edgegen.primitives import IntConv
from edgegen.resources import render


def banded_conv(layer: Layer, op: IntConv) -> Kernel | None:
    """None unless the bands leave out half of the weights."""
    x, y = layer.operands[0], layer.result
    if not (x.format.is_wide and op.window.is_pointwise and op.groups == 1 and len(layer.operands) == 1):
        return None
    filters = op.weights.reshape(op.filters, -1)
    bands = [np.trim_zeros(weights) for weights in filters]
    if not 0 < sum(map(len, bands)) <= filters.size // 2:
        return None
    arrays = {"weights": np.concatenate(bands), "starts": (filters != 0).argmax(axis=1), "lengths": [*map(len, bands)]}
    constants = {role: layer.constant(role, array) for role, array in (op.constants() | arrays).items()}
    shift = f"{constants['shift'].name}[channel]" if op.shift.ndim else int(op.shift)
    body = render(
        "kernels/bands.c",
        constants=constants,
        x_type=element_type(x.format),
        x_channels=op.terms,
        y_width=y.shape[2],
        y_channels=op.filters,
        pitch=layer.pitch,
        value=saturated(shifted("sum", shift), y.format, "int64_t"),
    )
    return Kernel(body, tuple(constants.values()))
