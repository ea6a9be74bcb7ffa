"""How each output is stored: its type, its scales and its offset."""

from dataclasses import replace

import numpy as np

from edgegen.graph import NARROW_BITS, NO_CLIP, WIDE_BITS, Array, Model, Node, Port, Tensor, compact, varying_axes
from edgegen.graph.arrays import by_channel
from edgegen.passes.rewriting import Uses
from edgegen.primitives import Choice, Conv, Need, Observed, Rearrange, Sum
from edgegen.primitives.base import CHANNEL_HEADROOM

# An output keeps one scale, which is simpler for its reader, unless its channels differ by this much.
OUTPUT_DISPARITY = 64


def output_need(port: Port, tensor: Tensor, seen: Observed, choices: Choice) -> Need:
    """The header has one axis for an output's scales and offsets alike."""
    least = CHANNEL_HEADROOM if Choice.OUTPUT_SCALES in choices else OUTPUT_DISPARITY
    candidates = varying_axes(port.offset, len(tensor.shape)) or range(len(tensor.shape))
    axes = sorted((axis for axis in candidates if disparity(seen, axis) >= least), key=tensor.shape.__getitem__)
    if Choice.WIDE_PORT in choices:
        return Need(WIDE_BITS, True, frozenset(axes[:1]), is_output=True)
    return Need(NARROW_BITS, tensor.integer_valued, frozenset(axes[:1]))


def disparity(seen: Observed, axis: int) -> float:
    """How many times larger the largest position along `axis` is than the smallest."""
    bounds = seen.magnitude_bound(axis, channel_headroom=1)
    return float(bounds.max() / np.min(bounds, where=bounds > 0, initial=np.inf))


def output_offset(
    model: Model, output: Tensor, seen: Observed, time_axis: int | None
) -> tuple[Array, Node, Array] | None:
    """An offset that would gain bits and cost nothing: itself, the layer whose bias takes it, and what that loses."""
    others = tuple(range(len(output.shape) - 1))
    others += (len(others),) if time_axis == len(others) else ()
    low, high = seen.low.min(others, keepdims=True), seen.high.max(others, keepdims=True)
    middle = (low + high) / 2
    offset = compact(np.where(np.abs(middle) > 2 * (high - low), middle, 0).astype(np.float32).astype(np.float64))
    if output.integer_valued or not offset.any():
        return None
    uses, tensor, moved = Uses(model.graph), output, offset
    while (node := uses.private_producer(tensor)) and isinstance(node.op, Rearrange):
        tensor, moved = node.inputs[0], node.op.inverse(node.inputs[0].shape).moved(moved, tensor.shape)
    if not node or node.clip != NO_CLIP:
        return None
    if isinstance(node.op, Conv) and (by_filter := by_channel(moved, tensor.shape)) is not None:
        return offset, node, by_filter
    return (offset, node, moved) if isinstance(node.op, Sum) else None


def centre_output(model: Model, output: Tensor, seen: Observed, time_axis: int | None) -> None:
    found = output_offset(model, output, seen, time_axis)
    assert found is not None
    (offset, node, loss), index = found, model.graph.outputs.index(output)
    assert isinstance(node.op, Conv | Sum)
    node.op = replace(node.op, bias=np.asarray(node.op.bias - loss))
    model.outputs[index] = replace(model.outputs[index], offset=offset)
