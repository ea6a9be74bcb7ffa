"""Where the taps of a layer's window fall, as its templates need to know."""

from dataclasses import dataclass
from typing import Any

from edgegen.graph import Window, WindowAxis
from edgegen.kernels.common.kernel import Code, Layer, shared_function
from edgegen.kernels.common.syntax import affine, grouped


@dataclass(frozen=True)
class Axis:
    size: int
    kernel: int
    stride: int
    dilation: int
    padded: bool
    interior: range
    start: str  # where the first tap falls, in C
    position: str  # and where the one called tap_row or tap_col does
    first_tap: str  # that is inside the image
    last_tap: str  # the first one beyond it

    @staticmethod
    def of(axis: WindowAxis, size: int, name: str) -> "Axis":
        start = affine([(name, axis.stride)], -axis.before)
        position = affine([(name, axis.stride), (f"tap_{name}", axis.dilation)], -axis.before)
        padded, interior = axis.is_padded(size), axis.interior(size)
        taps = (taps_before(axis, name, element) for element in (0, size))
        return Axis(size, axis.kernel, axis.stride, axis.dilation, padded, interior, start, position, *taps)

    def step(self, tap: str) -> str:
        return affine([(tap, self.dilation)])


def taps_before(window: WindowAxis, position: str, element: int) -> str:
    """How many of the window's taps fall before this element."""
    distance = affine([(position, -window.stride)], element + window.before + window.dilation - 1)
    taps = distance if window.dilation == 1 else f"{grouped(distance)} / {window.dilation}"
    return f"clamp({taps}, 0, {window.kernel})"


def patch_copier(layer: Layer, window: Window, channels: int, *, ends_in_zero: bool = False) -> Code:
    """The function that lays windows out one after another, with the first `channels` of each tap."""
    contiguous = channels == layer.operands[0].shape[3] and window.cols.dilation == 1
    layout = {"channels": channels, "contiguous": contiguous, "ends_in_zero": ends_in_zero}
    return shared_function("portable_patches", "kernels/patches.c", **layout, **geometry(layer, window))


def geometry(layer: Layer, window: Window) -> dict[str, Any]:
    _, height, width, channels = layer.operands[0].shape
    rows, top = Axis.of(window.rows, height, "row"), Axis.of(window.rows, height, "first").start
    return {
        "top": f"clamp({top}, 0, {height})" if rows.padded else top,
        "rows": rows,
        "cols": Axis.of(window.cols, width, "col"),
        "x_channels": channels,
        "y_width": layer.result.shape[2],
    }
