"""Tree ensembles, as scikit-learn, XGBoost and LightGBM export them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from edgegen.errors import listed
from edgegen.frontend.builder import Builder, Unsupported, Value, check_size
from edgegen.frontend.operators.scikit_learn import as_rows, class_count, class_label, ml_operator, transformed
from edgegen.frontend.registry import OnnxNode
from edgegen.frontend.text import Text
from edgegen.graph import Array
from edgegen.primitives import ArgMax, Extreme, Trees
from edgegen.primitives.trees import pruned

# In the order of TreeEnsemble's numbers for them
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
PROBIT = ("PROBIT", 4)  # by its name, and by TreeEnsemble's number
LIMITS = "no PROBIT or SOFTMAX_ZERO; NaN is a missing value only in an input that nothing but trees reads"
# A little over a half, since the votes of a tie are rounded to float32 and may add up to more.
MAJORITY = 0.5 + 2**-20
_INVALID = "so the model is not valid"


@dataclass(frozen=True)
class Branch:
    mode: str
    feature: int
    values: Sequence[float]  # its threshold, or the members of its set
    if_true: Hashable
    if_false: Hashable
    is_true_if_missing: bool


Votes = Mapping[int, float]  # of a leaf, by target


@dataclass(frozen=True)
class Forest:
    """The trees as the file has them."""

    roots: Sequence[Hashable]
    nodes: Mapping[Hashable, Branch | Votes]


@ml_operator("TreeEnsembleRegressor", limits=LIMITS)
def regressor(b: Builder, node: OnnxNode) -> Value:
    targets = node.attribute("n_targets", 1)
    # With one target, onnxruntime reads only a leaf's first vote. skl2onnx relies on that, and repeats it.
    forest = _forest_by_ids(node, "target", first_vote_only=targets == 1)
    sums = _aggregated(b, node, forest, targets, node.attribute("aggregate_function"))
    return _regression(b, node, b.add(sums, _base_values(node, targets)))


@ml_operator("TreeEnsemble", limits=LIMITS)
def ensemble(b: Builder, node: OnnxNode) -> Value:
    aggregate = node.choice("aggregate_function", dict(enumerate(AGGREGATES)))
    return _regression(
        b, node, _aggregated(b, node, _forest_by_positions(node), node.attribute("n_targets"), aggregate)
    )


def _regression(b: Builder, node: OnnxNode, scores: Value) -> Value:
    """onnxruntime ignores the transform of a single target, unless that is PROBIT."""
    is_ignored = scores.shape[1] == 1 and node.attribute("post_transform") not in PROBIT
    return scores if is_ignored else transformed(b, node, scores)


@ml_operator("TreeEnsembleClassifier", limits=LIMITS)
def classifier(b: Builder, node: OnnxNode) -> list[Value | Text]:
    forest, classes = _forest_by_ids(node, "class"), class_count(node)
    voted = set(node.attribute("class_ids", []))
    if classes != 2 or len(voted) > 1:
        scores = b.add(_aggregated(b, node, forest, classes, "SUM"), _base_values(node, classes))
        return [class_label(b, node, b.apply(ArgMax(1), scores)), transformed(b, node, scores)]
    if (
        voted != {0}
        or _numbers(node, "base_values").size > 1
        or node.attribute("post_transform") not in ("NONE", "LOGISTIC")
    ):
        raise Unsupported("runtimes disagree on the two scores that its one sum stands for. Export it with both")
    # The one sum is for the second class: its probability if no leaf is negative, and otherwise its margin.
    score = b.add(_aggregated(b, node, forest, 1, "SUM"), _base_values(node, 1))
    is_probability = node.attribute("post_transform") == "NONE" and _numbers(node, "class_weights").min() >= 0
    total = 1 if is_probability else 0  # of the two scores
    both = b.linear((np.array([-1, 1]), score), bias=[total, 0])
    winner = b.step("positive", b.linear((1, score), bias=-total * MAJORITY))
    return [class_label(b, node, winner), transformed(b, node, both)]


def _aggregated(b: Builder, node: OnnxNode, forest: Forest, targets: int, aggregate: str) -> Value:
    x = as_rows(b, node[0])
    trees = _Splitter(node.input_type(0)).trees(forest, x.shape[-1], targets)
    if aggregate in ("SUM", "AVERAGE"):
        return b.linear((1 if aggregate == "SUM" else 1 / len(forest.roots), b.apply(trees, x)))
    if aggregate not in AGGREGATES:
        raise Unsupported(f"its aggregate function is none of {listed(AGGREGATES)}, {_INVALID}")
    if any(len(votes) < targets for votes in forest.nodes.values() if not isinstance(votes, Branch)):
        raise Unsupported(
            f"{aggregate} needs a vote for every target in each leaf. Export one ensemble for each target"
        )
    count = len(forest.roots)
    each = b.apply(replace(trees, targets=count * targets, first_targets=np.arange(count) * targets), x)
    by_tree = b.reshape(each, (each.shape[0], count, targets))
    return b.reshape(b.apply(Extreme(1, aggregate == "MAX"), by_tree), (each.shape[0], targets))


def _numbers(node: OnnxNode, name: str) -> Array:
    return np.asarray(node.attribute(f"{name}_as_tensor", node.attribute(name, [])), np.float64).reshape(-1)


def _base_values(node: OnnxNode, targets: int) -> Array:
    values = _numbers(node, "base_values")
    if values.size not in (0, targets):
        raise Unsupported(f"it has {values.size} base values for {targets} scores, {_INVALID}")
    return values if values.size else np.zeros(targets)


def _columns(node: OnnxNode, prefix: str, *names: str) -> list[list]:
    return [node.attribute(f"{prefix}_{name}", []) for name in names]


def _missing_is_true(node: OnnxNode, count: int) -> list[bool]:
    return list(map(bool, node.attribute("nodes_missing_value_tracks_true", None) or [0] * count))


def _forest_by_ids(node: OnnxNode, prefix: str, *, first_vote_only: bool = False) -> Forest:
    """The older operators name a node by its tree and its number. A tree's root is listed first."""
    votes: dict[Hashable, dict[int, float]] = defaultdict(dict)
    weights = _numbers(node, f"{prefix}_weights").tolist()
    for tree, leaf, target, weight in zip(*_columns(node, prefix, "treeids", "nodeids", "ids"), weights, strict=True):
        if not (first_vote_only and votes[tree, leaf]):
            votes[tree, leaf][target] = votes[tree, leaf].get(target, 0) + weight
    roots: dict[int, Hashable] = {}
    nodes: dict[Hashable, Branch | Votes] = {}
    columns = _columns(node, "nodes", "treeids", "nodeids", "modes", "featureids", "truenodeids", "falsenodeids")
    columns += [_numbers(node, "nodes_values").tolist(), _missing_is_true(node, len(columns[0]))]
    for tree, own, mode, feature, yes, no, value, if_missing in zip(*columns, strict=True):
        roots.setdefault(tree, (tree, own))
        nodes[tree, own] = (
            votes[tree, own] if mode == "LEAF" else Branch(mode, feature, [value], (tree, yes), (tree, no), if_missing)
        )
    return Forest(list(roots.values()), nodes)


def _forest_by_positions(node: OnnxNode) -> Forest:
    """TreeEnsemble lists its splits and its leaves apart. Here a node's name says which it is, and where."""
    members = _numbers(node, "membership_values")
    sets = (each[~np.isnan(each)].tolist() for each in np.split(members, np.flatnonzero(np.isnan(members))))
    votes = zip(node.attribute("leaf_targetids"), _numbers(node, "leaf_weights").tolist(), strict=True)
    nodes: dict[Hashable, Branch | Votes] = {(1, at): {target: weight} for at, (target, weight) in enumerate(votes)}
    columns = _columns(node, "nodes", "modes", "featureids", "trueleafs", "truenodeids", "falseleafs", "falsenodeids")
    splits = zip(
        *columns, _numbers(node, "nodes_splits").tolist(), _missing_is_true(node, len(columns[0])), strict=True
    )
    for at, (mode, feature, yes_is_leaf, yes, no_is_leaf, no, value, if_missing) in enumerate(splits):
        values = next(sets, []) if MODES[mode] == "BRANCH_MEMBER" else [value]
        nodes[0, at] = Branch(MODES[mode], feature, values, (yes_is_leaf, yes), (no_is_leaf, no), if_missing)
    return Forest([(0, root) for root in node.attribute("tree_roots")], nodes)


class _Splitter:
    """Writes every kind of branch as splits of the one kind that `Trees` has: at most a threshold, or above it."""

    def __init__(self, dtype: np.dtype) -> None:
        self._real = np.float64 if dtype == np.float64 else np.float32
        self._splits: list[tuple[int, float, int, int, bool]] = []  # the fields that `Trees` has for each
        self._leaves: list[Votes] = []

    def trees(self, forest: Forest, feature_count: int, targets: int) -> Trees:
        roots, spans, ends = [], [], []
        for root in forest.roots:
            start = len(self._leaves)
            roots.append(self._tree(root, forest.nodes))
            voted = [target for votes in self._leaves[start:] for target in votes] or [0]
            spans.append((min(voted), max(voted)))
            ends.append(len(self._leaves))
        splits = np.array(self._splits).reshape(-1, 5)
        features, thresholds, children = splits[:, 0].astype(np.int64), splits[:, 1], splits[:, 2:4].astype(np.int64)
        if not roots or not _all_below(features, feature_count) or not _all_below(np.array(spans), targets):
            raise Unsupported(f"its trees do not fit {feature_count} features and {targets} scores, {_INVALID}")
        # Boosting grows a tree for each class, and such a tree adds to that one score alone.
        width = max(last - first + 1 for first, last in spans)
        first_targets = np.array([min(first, targets - width) for first, _ in spans])
        check_size("leaves", (len(self._leaves), width))
        leaves, firsts = np.zeros((len(self._leaves), width)), np.repeat(first_targets, np.diff([0, *ends]))
        for leaf, votes, first in zip(leaves, self._leaves, firsts.tolist(), strict=True):
            leaf[[target - first for target in votes]] = list(votes.values())
        thresholds = np.where(
            np.abs(thresholds) >= np.finfo(np.float32).max, np.copysign(np.inf, thresholds), thresholds
        )
        by_split = features, thresholds, children, splits[:, 4] > 0
        trees = Trees(feature_count, targets, *by_split, leaves, np.array(roots), first_targets)
        return pruned(trees, always=thresholds == np.inf, never=thresholds == -np.inf)

    def _tree(self, root: Hashable, nodes: Mapping[Hashable, Branch | Votes]) -> int:
        numbers: dict[Hashable, int] = {}
        for name in _children_first(root, nodes):
            if isinstance(node := nodes[name], Branch):
                numbers[name] = self._branch(node, numbers[node.if_true], numbers[node.if_false])
            else:
                numbers[name] = ~len(self._leaves)
                self._leaves.append(node)
        return numbers[root]

    def _branch(self, branch: Branch, yes: int, no: int) -> int:
        if branch.mode not in MODES:
            raise Unsupported(f"it has a node whose mode is none of {listed(MODES)}, {_INVALID}")
        # Of all comparisons, only "not equal" holds for a NaN.
        missing = yes if branch.is_true_if_missing or branch.mode == "BRANCH_NEQ" else no
        if branch.mode in ("BRANCH_GTE", "BRANCH_GT", "BRANCH_NEQ"):  # the opposites of LT, LEQ and EQ
            yes, no = no, yes
        if branch.mode in ("BRANCH_LEQ", "BRANCH_GT"):
            thresholds = list(branch.values)
        elif branch.mode in ("BRANCH_LT", "BRANCH_GTE"):
            thresholds = [self._just_below(branch.values[0])]
        else:
            thresholds = [end for value in sorted(set(branch.values)) for end in (self._just_below(value), value)]
            return self._search(branch.feature, thresholds, [no, *[yes, no] * (len(thresholds) // 2)], missing)
        return self._search(branch.feature, thresholds, [yes, no], missing)

    def _search(self, feature: int, thresholds: Sequence[float], outcomes: Sequence[int], missing: int) -> int:
        """A binary search among the intervals that the thresholds make, each of which has its outcome.

        A missing value goes to the last interval whose outcome is `missing`.
        """
        if not thresholds:
            return outcomes[0]
        middle = len(thresholds) // 2
        at_most = self._search(feature, thresholds[:middle], outcomes[: middle + 1], missing)
        above = self._search(feature, thresholds[middle + 1 :], outcomes[middle + 1 :], missing)
        self._splits.append((feature, thresholds[middle], at_most, above, missing not in outcomes[middle + 1 :]))
        return len(self._splits) - 1

    def _just_below(self, value: float) -> float:
        """The largest input that is less than `value`."""
        nearest = self._real(value)
        return float(nearest if float(nearest) < value else np.nextafter(nearest, self._real(-np.inf)))


def _children_first(root: Hashable, nodes: Mapping[Hashable, Branch | Votes]) -> Iterable[Hashable]:
    children: dict[Hashable, list[Hashable]] = {}
    waiting = [root]
    while waiting:
        if (name := waiting.pop()) not in nodes:
            raise Unsupported(f"one of its branches leads to no node, {_INVALID}")
        if name not in children:
            children[name] = [node.if_true, node.if_false] if isinstance(node := nodes[name], Branch) else []
            waiting += children[name]
    try:
        return list(TopologicalSorter(children).static_order())
    except CycleError as error:
        raise Unsupported(f"one of its branches leads back to itself, {_INVALID}") from error


def _all_below(indices: Array, count: int) -> bool:
    return bool(((indices >= 0) & (indices < count)).all())
