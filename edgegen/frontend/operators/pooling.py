"""Pooling. A window that covers the whole image is a reduction."""

from dataclasses import replace
from math import prod

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.frontend.operators.arithmetic import magnitude, power
from edgegen.frontend.operators.images import slides_of, windowed
from edgegen.frontend.operators.masks import saturate_masks
from edgegen.frontend.operators.reductions import largest, mean, norm, reduced
from edgegen.frontend.registry import OnnxNode, operator
from edgegen.graph import Array
from edgegen.primitives import AveragePool, MaxPool, Slide, Window


@operator("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(b: Builder, node: OnnxNode) -> Value:
    reduction = norm(node.attribute("p")) if "Lp" in node.op_type else largest if "Max" in node.op_type else mean
    return reduced(b, node[0], range(2, len(node[0].shape)), reduction)


@operator("AveragePool", "LpPool")
@operator("MaxPool", limits="no Indices output")
def pool(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    sizes = x.shape[2:]
    declared = slides_of(node, sizes, node.attribute("kernel_shape"))
    slides = [_ceiled(s, size) if node.attribute("ceil_mode") else s for s, size in zip(declared, sizes, strict=True)]
    if all(s.kernel == s.extent == size and not s.before + s.after for s, size in zip(slides, sizes, strict=True)):
        return global_pool(b, node)
    if node.op_type == "LpPool":
        order, counts = (
            node.attribute("p"),
            [np.full(s.length(n), s.kernel) for s, n in zip(slides, sizes, strict=True)],
        )
        means = _pooled(b, power(b, magnitude(b, x), order), slides, counts)
        return b.linear((prod(s.kernel for s in slides) ** (1 / order), power(b, means, 1 / order)))
    if node.attribute("count_include_pad") and slides != declared and any(s.dilation > 1 for s in slides):
        raise Unsupported("runtimes disagree on its divisor with dilations, ceil_mode and count_include_pad. Drop one")
    counts = [
        _tap_counts(replace(s, before=0), s.length(size), own.before + size + own.after)
        if node.attribute("count_include_pad")
        else _tap_counts(s, s.length(size), size)
        for s, own, size in zip(slides, declared, sizes, strict=True)
    ]
    if not all(count.all() for count in counts):
        raise Unsupported("one of its windows lies wholly in the padding. Use smaller pads")
    return _pooled(b, x, slides, counts if node.op_type == "AveragePool" else [])


def _pooled(b: Builder, x: Value, slides: list[Slide], counts: list[Array]) -> Value:
    """The mean over `counts` elements along each axis; or with no counts, the largest."""
    batch, channels, *sizes = x.shape
    if len(sizes) > 2:  # the later axes first, and then the first
        inner = _pooled(b, b.reshape(x, (batch, channels * sizes[0], *sizes[1:])), slides[1:], counts[1:])
        rest = inner.shape[2:]
        flat = b.reshape(inner, (batch, channels, sizes[0], prod(rest)))
        result = _pooled(b, flat, [slides[0], Slide()], counts and [counts[0], np.ones(prod(rest), np.int64)])
        return b.reshape(result, (*result.shape[:3], *rest))

    def apply(image: Value, window: Window) -> Value:
        if not counts:
            saturate_masks(b, image, largest=True)
            return b.apply(MaxPool(window), image)
        as_given = [window.rows, window.cols] == slides and list(image.shape[1:3]) == sizes
        rows, cols = counts if as_given else (counts[-1] * prod(int(c[0]) for c in counts[:-1]), np.ones(1, np.int64))
        return b.apply(AveragePool(window, rows, cols), image)

    return windowed(b, x, slides, apply)


def _ceiled(slide: Slide, size: int) -> Slide:
    """With padding for one more window, unless that window would start beyond the image."""
    longer = replace(slide, after=slide.after + -(slide.before + size + slide.after - slide.extent) % slide.stride)
    return longer if longer.start(longer.length(size) - 1) < size else slide


def _tap_counts(slide: Slide, positions: int, size: int) -> Array:
    return np.array([len(slide.taps_inside(position, size)) for position in range(positions)], np.int64)
