"""Folds scalers and the picking of columns into the splits, so that trees compare their input just as it is stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import Array, Node, Tensor
from edgegen.passes.rewriting import Uses
from edgegen.primitives import Concat, Gather, Sum, Trees
from edgegen.primitives.movement import Movement
from edgegen.primitives.trees import pruned

LARGEST_RANK = 0x47EF_FFFF_E000_0000  # the bits of the largest float32, as a float64


@dataclass(frozen=True)
class Splits:
    """What some splits compare: in each row, an element of `source` with a threshold."""

    source: Tensor
    positions: Array  # [rows, splits], in the flat tensor
    thresholds: Array
    is_swapped: Array  # whether the children have changed places


def fold_into_thresholds(node: Node, uses: Uses) -> list[Node] | None:
    if not isinstance(trees := node.op, Trees):
        return None
    (x,), rows = node.inputs, np.arange(node.output.shape[0])[:, None]
    own = Splits(x, rows * trees.feature_count + trees.features, trees.thresholds, np.zeros(len(trees.features), bool))
    splits = _traced(own, uses)
    feature_count, rest = divmod(splits.source.size, len(rows))
    features = splits.positions - rows * feature_count
    if splits.source is x or rest or (features != features[0]).any() or (features >= feature_count).any():
        return None
    children = np.where(splits.is_swapped[:, None], trees.children[:, ::-1], trees.children)
    trees = replace(
        trees, feature_count=feature_count, features=features[0], thresholds=splits.thresholds, children=children
    )
    trees = replace(trees, missing_at_most=trees.missing_at_most != splits.is_swapped)
    trees = pruned(trees, always=splits.thresholds == np.inf, never=splits.thresholds == -np.inf)
    return [replace(node, op=trees, inputs=[splits.source])]


def _traced(splits: Splits, uses: Uses) -> Splits:
    """The same splits on the earliest tensor that decides them all."""
    while (node := uses.producers.get(splits.source)) and (earlier := _before(node, splits, uses)):
        splits = earlier
    return splits


def _before(node: Node, splits: Splits, uses: Uses) -> Splits | None:
    if isinstance(node.op, Concat):
        return _before_concat(node, node.op, splits, uses)
    x, others = node.inputs[0], node.inputs[1:]
    if x.value is not None or any(other.value is None for other in others):
        return None
    numbers = np.arange(x.size).reshape(1, *x.shape)
    if isinstance(node.op, Movement | Gather):
        indices = [np.broadcast_to(other.value, (1, *other.shape)) for other in others if other.value is not None]
        return replace(splits, source=x, positions=node.op.evaluate(numbers, *indices).reshape(-1)[splits.positions])
    if not isinstance(node.op, Sum) or others:
        return None
    gain, bias, positions = (
        np.broadcast_to(array, node.output.shape).reshape(-1)[splits.positions]
        for array in (node.op.gains[0], node.op.bias, numbers[0])
    )
    if (gain != gain[0]).any() or (bias != bias[0]).any():
        return None
    falls = gain[0] < 0

    def is_below(values: Array) -> Array:
        """A Sum stands for one operation of the file, whose result is rounded to float32. That decides ties."""
        with np.errstate(over="ignore"):
            return ((values * gain[0] + bias[0]).clip(*node.clip).astype(np.float32) <= splits.thresholds) != falls

    mirrored = np.where(falls, -splits.thresholds, splits.thresholds)
    thresholds = np.where(np.isinf(mirrored), mirrored, _last_float(is_below, len(falls)))
    return Splits(x, positions, thresholds, splits.is_swapped != falls)


def _before_concat(node: Node, op: Concat, splits: Splits, uses: Uses) -> Splits | None:
    """A ColumnTransformer scales some columns of one tensor each in their own way, and joins them again."""

    def at_splits(by_piece: list[Array]) -> Array:
        shaped = (values.reshape(1, *x.shape) for values, x in zip(by_piece, node.inputs, strict=True))
        return op.evaluate(*shaped).reshape(-1)[splits.positions]

    pieces = at_splits([np.full(x.size, index) for index, x in enumerate(node.inputs)])
    positions = at_splits([np.arange(x.size) for x in node.inputs])
    if (pieces != pieces[0]).any():
        return None
    thresholds, is_swapped, sources = splits.thresholds.copy(), splits.is_swapped.copy(), set()
    for index in np.unique(pieces):
        own = pieces[0] == index
        earlier = _traced(Splits(node.inputs[index], positions[:, own], thresholds[own], is_swapped[own]), uses)
        positions[:, own], thresholds[own], is_swapped[own] = earlier.positions, earlier.thresholds, earlier.is_swapped
        sources.add(earlier.source)
    if len(sources) != 1 or (source := sources.pop()).value is not None:
        return None
    return Splits(source, positions, thresholds, is_swapped)


def _last_float(holds: Callable[[Array], Array], count: int) -> Array:
    """For each of `count` conditions, the largest float64 for which it holds, found by bisection.

    That is +inf for one that always holds, and -inf for one that never does.
    """
    low, high = np.full(count, -LARGEST_RANK - 1), np.full(count, LARGEST_RANK + 1)
    while (is_open := low + 1 < high).any():
        middle = np.where(is_open, (low & high) + ((low ^ high) >> 1), 0)  # their mean, with no overflow
        held = holds(_float_at(middle))
        low, high = np.where(is_open & held, middle, low), np.where(is_open & ~held, middle, high)
    return np.select([low == LARGEST_RANK, low < -LARGEST_RANK], [np.inf, -np.inf], _float_at(low))


def _float_at(ranks: Array) -> Array:
    """The float64 values that lie so many values above zero, or below it. A positive one's bits are its rank."""
    return np.copysign(np.abs(ranks).view(np.float64), ranks)
