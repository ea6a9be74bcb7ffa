"""Pooling. A window that covers the whole image is a reduction."""

from dataclasses import replace

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.frontend.operators.images import slides_of, windowed
from edgegen.frontend.operators.reductions import largest, mean
from edgegen.frontend.registry import OnnxNode, operator
from edgegen.graph import Array
from edgegen.primitives import AveragePool, MaxPool, Slide, Window


@operator("GlobalAveragePool")
def global_average_pool(b: Builder, node: OnnxNode) -> Value:
    return mean(b, node[0], range(2, len(node[0].shape)))


@operator("GlobalMaxPool")
def global_max_pool(b: Builder, node: OnnxNode) -> Value:
    return largest(b, node[0], range(2, len(node[0].shape)))


@operator("MaxPool", "AveragePool", limits="1-D and 2-D; no Indices output")
def pool(b: Builder, node: OnnxNode) -> Value:
    x, is_max = node[0], node.op_type == "MaxPool"
    sizes = x.shape[2:]
    declared = slides_of(node, sizes, node.attribute("kernel_shape"))
    slides = [_ceiled(s, size) if node.attribute("ceil_mode") else s for s, size in zip(declared, sizes, strict=True)]
    if all(s.kernel == s.extent == size and not s.before + s.after for s, size in zip(slides, sizes, strict=True)):
        return global_max_pool(b, node) if is_max else global_average_pool(b, node)
    with_padding = not is_max and node.attribute("count_include_pad")
    counts = [
        _tap_counts(replace(s, before=0), s.length(size), own.before + size + own.after)
        if with_padding
        else _tap_counts(s, s.length(size), size)
        for s, own, size in zip(slides, declared, sizes, strict=True)
    ]
    if not all(count.all() for count in counts):
        raise Unsupported("one of its windows lies wholly in the padding. Use smaller pads")

    def apply(image: Value, window: Window) -> Value:
        rows, cols = counts if len(counts) == 2 and image.shape[1:3] == sizes else (counts[-1], np.ones(1, np.int64))
        return b.apply(MaxPool(window) if is_max else AveragePool(window, rows, cols), image)

    return windowed(b, x, slides, apply)


def _ceiled(slide: Slide, size: int) -> Slide:
    """With padding for one more window, unless that window would start beyond the image."""
    longer = replace(slide, after=slide.after + -(slide.before + size + slide.after - slide.extent) % slide.stride)
    return longer if longer.start(longer.length(size) - 1) < size else slide


def _tap_counts(slide: Slide, positions: int, size: int) -> Array:
    return np.array([len(slide.taps_inside(position, size)) for position in range(positions)], np.int64)
