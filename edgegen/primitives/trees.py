"""Sums of decision trees, which cover forests, boosted trees and isolation forests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import prod
from typing import TypeVar

import numpy as np

from edgegen.graph import NARROW_BITS, WIDE_BITS, Access, Array, Format, Operation, Shape, Tensor, compact
from edgegen.graph.formats import FRAC_BITS_LIMIT, frac_bits_for
from edgegen.primitives.base import Need, Primitive, Site
from edgegen.primitives.choices import Choice


@dataclass(frozen=True, eq=False)
class Ensemble(Operation):
    """Walks each tree from its root to a leaf, and adds up the leaves.

    The operand, whatever its shape, is read as rows of `feature_count`. The result is [rows, targets].
    A node's number is that of a split, or else ~n for leaf n. Splits and leaves may have several parents, all in
    one tree.
    """

    name = "trees"
    feature_count: int
    targets: int
    # By split. It goes to its first child if its feature is at most its threshold.
    features: Array
    thresholds: Array
    children: Array
    missing_at_most: Array  # whether a missing value goes to the first child too
    # [leaves, width]. A leaf adds to so many targets, from its tree's first on.
    leaves: Array
    # By tree
    roots: Array
    first_targets: Array
    takes_missing: bool = False  # whether the operand is an input that can hold a missing value

    @property
    def width(self) -> int:
        return self.leaves.shape[1]

    def shape(self, *inputs: Shape) -> Shape:
        return prod(inputs[0]) // self.feature_count, self.targets

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access(mixes=(1,)) if operands[0].shape[1:] == (self.feature_count,) else Access()

    def evaluate(self, *inputs: Array) -> Array:
        rows = inputs[0].reshape(-1, self.feature_count)
        sums = np.zeros((len(rows), self.targets), self.leaves.dtype)
        for root, first in zip(self.roots, self.first_targets, strict=True):
            nodes = np.full(len(rows), root)
            while (walking := np.flatnonzero(nodes >= 0)).size:
                splits = nodes[walking]
                values = rows[walking, self.features[splits]]
                above = np.where(
                    self.is_missing(values), ~self.missing_at_most[splits], values > self.thresholds[splits]
                )
                nodes[walking] = self.children[splits, above.astype(np.intp)]
            sums[:, first : first + self.width] += self.leaves[~nodes]
        return sums.reshape(len(inputs[0]), -1, self.targets)

    def is_missing(self, values: Array) -> Array:
        return np.isnan(values)

    def constants(self) -> dict[str, Array]:
        """A split that only tells missing values from the others has an infinite threshold."""
        return {"thresholds": np.nan_to_num(self.thresholds), "leaves": self.leaves}

    def details(self) -> str:
        return f"{len(self.roots)} with {len(self.features)} splits"

    @cached_property
    def owners(self) -> tuple[Array, Array]:
        """The tree of each split, and of each leaf. It is -1 where no root leads."""
        # The leaves come last and in reverse, so that a node's number is its index.
        owners = np.full(len(self.features) + len(self.leaves), -1)
        nodes, trees = self.roots, np.arange(len(self.roots))
        while nodes.size:
            owners[nodes] = trees
            splits = np.unique(nodes[nodes >= 0])
            nodes, trees = self.children[splits].reshape(-1), np.repeat(owners[splits], 2)
            nodes, trees = nodes[owners[nodes] < 0], trees[owners[nodes] < 0]
        return owners[: len(self.features)], owners[len(self.features) :][::-1]

    def by_tree(self, extreme: np.ufunc) -> Array:
        """[trees, width]: the least or the greatest of each tree's leaves."""
        trees = self.owners[1]
        ends = np.zeros((len(self.roots), self.width), self.leaves.dtype)
        ends[trees] = self.leaves
        extreme.at(ends, trees, self.leaves)
        return ends

    def by_target(self, combine: np.ufunc, by_tree: Array) -> Array:
        """Combines, from zero, a value for each column of each tree."""
        combined = np.zeros(self.targets, by_tree.dtype)
        combine.at(combined, self.first_targets[:, None] + np.arange(self.width), by_tree)
        return combined

    def at_leaves(self, by_target: Array) -> Array:
        """A value for each target, laid out as `leaves` is."""
        return by_target[self.first_targets[self.owners[1], None] + np.arange(self.width)]


@dataclass(frozen=True, eq=False)
class Trees(Ensemble, Primitive):
    """Its result is the exact sum of the rounded leaves, as an int32. A leaf has 15 bits, unless told otherwise."""

    @property
    def choices(self) -> Choice:
        return Choice.WIDE_WEIGHTS

    def is_integer_valued(self, *inputs: bool) -> bool:
        fits = np.abs(self.leaves).max() * len(self.roots) < 1 << WIDE_BITS
        return bool(fits and (self.leaves == np.rint(self.leaves)).all())

    def needs(self, site: Site) -> list[Need]:
        shape = site.shapes[0]
        if prod(shape) == self.feature_count:
            return [Need.anything(shape)]
        return [Need(any_type=True, axes=frozenset({len(shape) - 1} if shape[-1] == self.feature_count else ()))]

    def backward(self, gradient: Array, exact: Sequence[Array], ours: Sequence[Array]) -> list[Array]:
        """An input's error matters only if it crosses a threshold. So the others are first taken out of `ours`."""
        rows = np.stack([exact[0], ours[0]]).reshape(2, -1, self.feature_count)
        for feature in range(self.feature_count):
            ranks = np.searchsorted(np.sort(self.thresholds[self.features == feature]), rows[..., feature])
            rows[1, :, feature] = np.where(ranks[0] == ranks[1], *rows[..., feature])
        # A vote that moves between two classes must count, even if their random signs are the same.
        gradient = np.copysign(gradient, self.evaluate(*ours) - self.evaluate(*exact))
        return super().backward(gradient, exact, [rows[1].reshape(ours[0].shape)])

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        x = site.formats[0]
        steps = np.broadcast_to(x.scale, site.shapes[0]).reshape(-1)[self.features]
        highest = x.high - self.takes_missing  # of the integers that stand for a real value
        # A step is a power of two, so this is exact: each integer goes the way that its real value does.
        thresholds = np.clip(np.floor(self.thresholds / steps), x.low - 1, highest).astype(np.int64)
        always, never = thresholds >= highest, thresholds < x.low
        frac_bits = self._frac_bits(site)
        leaves = np.rint(np.ldexp(self.leaves, self.at_leaves(frac_bits))).astype(np.int64)
        trees = IntTrees(**{field.name: getattr(self, field.name) for field in fields(self)}, missing=x.high)
        missing_at_most = self.missing_at_most if self.takes_missing else always
        trees = replace(trees, thresholds=thresholds, missing_at_most=missing_at_most, leaves=leaves)
        trees = pruned(trees, always=always, never=never)
        low, high = (trees.by_target(np.add, trees.by_tree(extreme)) for extreme in (np.minimum, np.maximum))
        return trees, Format(compact(frac_bits[None]), int(low.min()), int(high.max()), "int32", known=True)

    def _frac_bits(self, site: Site) -> Array:
        """By target: the most with which each leaf fits its type, and the sum 30 bits."""
        if site.node.output.integer_valued:
            return np.zeros(self.targets, np.int64)
        magnitudes = np.maximum(-self.by_tree(np.minimum), self.by_tree(np.maximum))
        leaf_bits = WIDE_BITS if Choice.WIDE_WEIGHTS in site.choices else NARROW_BITS
        frac_bits = np.minimum(
            frac_bits_for(self.by_target(np.maximum, magnitudes), (1 << leaf_bits) - 1),
            frac_bits_for(self.by_target(np.add, magnitudes), (1 << WIDE_BITS) - len(self.roots)),
        ).clip(-FRAC_BITS_LIMIT, FRAC_BITS_LIMIT)
        return frac_bits if site.varies_by_channel else np.full(self.targets, frac_bits.min())


@dataclass(frozen=True, eq=False)
class IntTrees(Ensemble):
    """No split sends all of the operand's integers the same way."""

    missing: int = 0  # the operand's highest integer, which is above every threshold

    def is_missing(self, values: Array) -> Array:
        return values == self.missing


E = TypeVar("E", bound=Ensemble)


def pruned(trees: E, *, always: Array, never: Array) -> E:
    """Without the splits whose feature is `always` or `never` at most their threshold, and what only they led to.

    A split stays if a missing value goes the other way.
    """
    always, never = always & trees.missing_at_most, never & ~trees.missing_at_most
    splits = len(trees.features)
    stands_for = np.concatenate([np.arange(splits), np.arange(-len(trees.leaves), 0)])
    stands_for[:splits] = np.select([always, never], list(trees.children.T), stands_for[:splits])
    while (stands_for != (further := stands_for[stands_for])).any():
        stands_for = further
    trees = replace(trees, children=stands_for[trees.children], roots=stands_for[trees.roots])
    kept_splits, kept_leaves = (owners >= 0 for owners in trees.owners)
    numbers = np.concatenate([np.cumsum(kept_splits) - 1, np.negative(np.cumsum(kept_leaves))[::-1]])
    return replace(
        trees,
        features=trees.features[kept_splits],
        thresholds=trees.thresholds[kept_splits],
        children=numbers[trees.children[kept_splits]],
        missing_at_most=trees.missing_at_most[kept_splits],
        leaves=trees.leaves[kept_leaves],
        roots=numbers[trees.roots],
    )
