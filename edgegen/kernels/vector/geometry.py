"""Where the taps of a layer's window fall, as its templates need to know."""

from dataclasses import dataclass
from typing import Any

from edgegen.kernels.kernel import Layer
from edgegen.kernels.syntax import affine
from edgegen.primitives import Slide, Window


@dataclass(frozen=True)
class Axis:
    size: int
    kernel: int
    stride: int
    dilation: int
    padded: bool
    interior: range
    start: str  # where the first tap falls, in C

    @staticmethod
    def of(slide: Slide, size: int, position: str) -> "Axis":
        start = affine([(position, slide.stride)], -slide.before)
        return Axis(
            size, slide.kernel, slide.stride, slide.dilation, slide.is_padded(size), slide.interior(size), start
        )

    def step(self, tap: str) -> str:
        return affine([(tap, self.dilation)])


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
