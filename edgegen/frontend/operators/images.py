"""What windowed operators share: ONNX's channels-first signals as channels-last images, and their windows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from edgegen.errors import quoted
from edgegen.frontend.builder import Builder, Unsupported, Value, check_size
from edgegen.frontend.registry import OnnxNode
from edgegen.graph import Shape, Window, WindowAxis


def window_axes_of(node: OnnxNode, sizes: Shape, kernel: Sequence[int]) -> list[WindowAxis]:
    """The window's movement along each of the spatial axes, whose lengths are `sizes`."""
    count = len(sizes)
    strides, dilations = (node.attribute(name) or [1] * count for name in ("strides", "dilations"))
    pads, mode = node.attribute("pads") or [0] * 2 * count, node.attribute("auto_pad") or "NOTSET"
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise Unsupported("its kernel, strides or dilations are not positive, or its pads are negative")
    window_axes = [
        WindowAxis(*values) for values in zip(kernel, strides, dilations, pads[:count], pads[count:], strict=True)
    ]
    check_size(
        node.proto.output[0], tuple(s.before + size + s.after for s, size in zip(window_axes, sizes, strict=True))
    )
    if mode == "NOTSET":
        return window_axes
    return [_auto_padded(window_axis, size, mode) for window_axis, size in zip(window_axes, sizes, strict=True)]


def _auto_padded(window_axis: WindowAxis, size: int, mode: str) -> WindowAxis:
    if mode not in ("VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Unsupported(f"its auto_pad {quoted(mode)} is not one that ONNX defines")
    total = (
        0
        if mode == "VALID"
        else max(0, (size - 1) // window_axis.stride * window_axis.stride + window_axis.extent - size)
    )
    before = (total + 1) // 2 if mode == "SAME_LOWER" else total // 2
    return replace(window_axis, before=before, after=total - before)


def windowed(b: Builder, x: Value, window_axes: list[WindowAxis], apply: Callable[[Value, Window], Value]) -> Value:
    """Runs `apply` on the channels-last form of `x`. A signal with one long axis runs along the rows."""
    batch, channels, *sizes = x.shape
    if len(sizes) not in (1, 2):
        raise Unsupported(f"it works over {len(sizes)} spatial axes, which is not supported")
    lengths = [window_axis.length(size) for window_axis, size in zip(window_axes, sizes, strict=True)]
    if len(sizes) == 2 and sizes[0] == lengths[0] == window_axes[0].extent == 1 and not window_axes[0].before:
        sizes, window_axes = sizes[1:], window_axes[1:]
    image = b.transpose(b.reshape(x, (batch, channels, *sizes, 1)[:4]), (0, 2, 3, 1))
    result = apply(image, Window(*window_axes))
    return b.reshape(b.transpose(result, (0, 3, 1, 2)), (batch, result.shape[3], *lengths))
