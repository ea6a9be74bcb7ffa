"""Reductions over any set of axes."""

from collections.abc import Callable, Iterable
from math import prod

from edgegen.frontend.builder import Builder, Value
from edgegen.frontend.registry import OnnxNode, axis_in, operator
from edgegen.graph import Operation
from edgegen.primitives import Extreme, Total


def reduced(b: Builder, x: Value, axes: Iterable[int], make: Callable[[int], Operation]) -> Value:
    """Merges `axes` into one, applies the operation that `make` gives for it, and keeps them with size one."""
    axes, shape = sorted(axes), x.shape
    at = axes[0] if axes else 0
    others = [axis for axis in range(len(shape)) if axis not in axes]
    sizes = [shape[axis] for axis in others]
    merged = b.reshape(
        b.transpose(x, [*others[:at], *axes, *others[at:]]), [*sizes[:at], prod(shape[a] for a in axes), *sizes[at:]]
    )
    return b.reshape(b.apply(make(at), merged), [1 if axis in axes else size for axis, size in enumerate(shape)])


def mean(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    axes = list(axes)
    return reduced(b, x, axes, lambda axis: Total(axis, 1 / prod(x.shape[a] for a in axes)))


def largest(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    return reduced(b, x, axes, Extreme)


@operator("ReduceMean")
def reduce(b: Builder, node: OnnxNode) -> Value:
    x, given = node[0], node.setting("axes", 1)
    every = () if node.attribute("noop_with_empty_axes") else range(len(x.shape))
    axes = {axis_in(axis, len(x.shape)) for axis in given or every}
    result = mean(b, x, axes)
    if node.attribute("keepdims", 1):
        return result
    return b.reshape(result, [size for axis, size in enumerate(x.shape) if axis not in axes])
