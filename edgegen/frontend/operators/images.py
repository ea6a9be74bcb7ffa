"""What windowed operators share: ONNX's channels-first signals as channels-last images, and their windows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from edgegen.errors import quoted
from edgegen.frontend.builder import Builder, Unsupported, Value, check_size
from edgegen.frontend.registry import OnnxNode
from edgegen.graph import Shape
from edgegen.primitives import Slide, Window


def slides_of(node: OnnxNode, sizes: Shape, kernel: Sequence[int]) -> list[Slide]:
    """The window's movement along each of the spatial axes, whose lengths are `sizes`."""
    count = len(sizes)
    strides, dilations = (node.attribute(name) or [1] * count for name in ("strides", "dilations"))
    pads, mode = node.attribute("pads") or [0] * 2 * count, node.attribute("auto_pad") or "NOTSET"
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise Unsupported("its kernel, strides or dilations are not positive, or its pads are negative")
    slides = [Slide(*values) for values in zip(kernel, strides, dilations, pads[:count], pads[count:], strict=True)]
    check_size(node.proto.output[0], tuple(s.before + size + s.after for s, size in zip(slides, sizes, strict=True)))
    if mode == "NOTSET":
        return slides
    return [_auto_padded(slide, size, mode) for slide, size in zip(slides, sizes, strict=True)]


def _auto_padded(slide: Slide, size: int, mode: str) -> Slide:
    if mode not in ("VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Unsupported(f"its auto_pad {quoted(mode)} is not one that ONNX defines")
    total = 0 if mode == "VALID" else max(0, (size - 1) // slide.stride * slide.stride + slide.extent - size)
    before = (total + (mode == "SAME_LOWER")) // 2
    return replace(slide, before=before, after=total - before)


def windowed(b: Builder, x: Value, slides: list[Slide], apply: Callable[[Value, Window], Value]) -> Value:
    """Runs `apply` on the channels-last form of `x`. A signal with one long axis runs along the rows."""
    batch, channels, *sizes = x.shape
    if len(sizes) not in (1, 2):
        raise Unsupported(f"it works over {len(sizes)} spatial axes, which is not supported")
    lengths = [slide.length(size) for slide, size in zip(slides, sizes, strict=True)]
    if len(sizes) == 2 and sizes[0] == lengths[0] == slides[0].extent == 1 and not slides[0].before:
        sizes, slides = sizes[1:], slides[1:]
    image = b.transpose(b.reshape(x, (batch, channels, *sizes, 1)[:4]), (0, 2, 3, 1))
    result = apply(image, Window(*slides))
    return b.reshape(b.transpose(result, (0, 3, 1, 2)), (batch, result.shape[3], *lengths))
