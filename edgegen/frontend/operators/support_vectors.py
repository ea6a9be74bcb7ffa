"""Support vector machines, as dense layers around a function of one input."""

from functools import partial

import numpy as np
import onnx

from edgegen.frontend.builder import Builder, Unsupported, Value, check_size
from edgegen.frontend.operators.activations import activate
from edgegen.frontend.operators.arithmetic import power
from edgegen.frontend.operators.matrices import dense
from edgegen.frontend.operators.scikit_learn import as_rows, class_count, class_label, ml_operator, transformed
from edgegen.frontend.registry import OnnxNode
from edgegen.frontend.text import Text
from edgegen.graph import Array
from edgegen.primitives import ArgMax, Coupling, Function, Total
from edgegen.primitives.coupling import MOST_CLASSES

# An RBF kernel is exp(-d²). From this d² on it is below 2**-23, and is taken to stay there.
FARTHEST = 16.0
BELL = Function("exp", lambda x: np.exp(np.minimum(x, 0)))
_KEEP_THE_ORDER = {"Cast", "Flatten", "Identity", "Reshape", "Sigmoid", "Softmax", "Squeeze", "ZipMap"}


@ml_operator("SVMRegressor", limits="as in onnxruntime, no transform is applied")
def regressor(b: Builder, node: OnnxNode) -> Value:
    x, weights, rho = as_rows(b, node[0]), np.array([node.attribute("coefficients")]), node.attribute("rho")[0]
    if node.attribute("n_supports"):
        score = _decisions(b, node, x, weights, np.array([rho]))
    else:
        score = dense(b, x, weights, rho)
    return b.linear((2, b.step("positive", score)), bias=-1) if node.attribute("one_class") else score


@ml_operator("SVMClassifier", limits=f"no PROBIT or SOFTMAX_ZERO; probabilities of up to {MOST_CLASSES} classes")
def classifier(b: Builder, node: OnnxNode) -> list[Value | Text]:
    x, classes, rho = as_rows(b, node[0]), class_count(node), np.array(node.attribute("rho"))
    if not sum(counts := node.attribute("vectors_per_class", [])):
        raise Unsupported("it has no support vectors. Export it as a LinearClassifier")
    # There is one decision for each pair of classes, and the first of the two wins if that is positive.
    first, second = np.triu_indices(classes, 1)
    decisions = _decisions(b, node, x, _pair_weights(node, counts, first, second), rho[: len(first)])
    is_first, is_second = (np.arange(classes)[:, None] == side for side in (first, second))
    if classes == 2:
        winner = b.linear((-1, b.step("positive", decisions)), bias=1)
    else:
        votes = dense(b, b.step("positive", decisions), is_first * 1.0 - is_second, is_second.sum(axis=1))
        winner = b.apply(ArgMax(1), votes)
    if node.attribute("prob_a"):
        scores = _probabilities(b, node, decisions, classes)
    else:
        scores = b.multiply(decisions, np.array([-1, 1])) if classes == 2 else decisions
    return [class_label(b, node, winner), transformed(b, node, scores)]


def best_scores(graph: onnx.GraphProto) -> dict[str, str | None]:
    """`Port.best_score` for each tensor that holds a classifier's raw decisions, in which the highest does not win.

    Of two classes, the winner has the lower score. With more, there is a score for each pair of classes.
    """
    found: dict[str, str | None] = {}
    for node in graph.node:
        counts = {attribute.name: len(attribute.ints) + len(attribute.floats) for attribute in node.attribute}
        if node.op_type == "SVMClassifier" and not counts.get("prob_a"):
            found |= dict.fromkeys(node.output[1:], "lowest" if counts.get("vectors_per_class") == 2 else None)
        elif node.op_type in _KEEP_THE_ORDER and node.input and node.input[0] in found:
            found |= dict.fromkeys(node.output, found[node.input[0]])
    return found


def _pair_weights(node: OnnxNode, counts: list[int], first: Array, second: Array) -> Array:
    """[pairs, vectors]. The file gives each vector a coefficient for each class but its own."""
    check_size("coefficients", (len(first), sum(counts)))
    own = np.repeat(np.arange(len(counts)), counts)
    coefficients = np.reshape(node.attribute("coefficients"), (len(counts) - 1, len(own)))
    return (own == first[:, None]) * coefficients[second - 1] + (own == second[:, None]) * coefficients[first]


def _probabilities(b: Builder, node: OnnxNode, decisions: Value, classes: int) -> Value:
    """By Platt's scaling of each decision."""
    if classes > MOST_CLASSES:
        raise Unsupported(f"it has probabilities for more than {MOST_CLASSES} classes. Train it without them")
    slope, offset = (np.array(node.attribute(name)) for name in ("prob_a", "prob_b"))
    wins = activate(b, b.linear((-slope, decisions), bias=-offset), "Sigmoid")
    return b.linear((np.array([1, -1]), wins), bias=[0, 1]) if classes == 2 else b.apply(Coupling(classes), wins)


def _decisions(b: Builder, node: OnnxNode, x: Value, weights: Array, rho: Array) -> Value:
    """weights @ kernel(support vectors, x) + rho"""
    vectors = np.reshape(node.attribute("support_vectors"), (weights.shape[1], -1))
    if vectors.shape[1] != x.shape[-1]:
        raise Unsupported(f"its support vectors have {vectors.shape[1]} features, but its input has {x.shape[-1]}")
    gamma, offset, degree = node.attribute("kernel_params") or (0, 0, 0)
    kind = node.choice("kernel_type", {kind: kind for kind in ("LINEAR", "POLY", "RBF", "SIGMOID")})
    if kind == "LINEAR":
        return dense(b, x, weights @ vectors, rho)
    if kind == "RBF":  # far from all vectors, only rho is left
        return b.reaching(dense(b, _bells(b, x, vectors, gamma), weights, rho), rho.min(), rho.max())
    products = dense(b, x, gamma * vectors, offset)
    return dense(b, power(b, products, degree) if kind == "POLY" else activate(b, products, "Tanh"), weights, rho)


def _bells(b: Builder, x: Value, vectors: Array, gamma: float) -> Value:
    """exp(-gamma |x - v|²) for each vector, as exp(2 v.x - |v|² - |x|²), so that a dense layer does the work.

    If |x|² saturated before the other terms did, an outlier would seem to lie right on a vector. So each term has a
    range by the mathematics, which it leaves only where all kernels have died away.
    """
    centre = vectors.mean(axis=0)
    vectors = (vectors - centre) * np.sqrt(gamma)
    squares = np.square(vectors).sum(axis=1)
    side, reach = np.abs(vectors).max() + FARTHEST**0.5, (np.sqrt(squares.max()) + FARTHEST**0.5) ** 2

    within = partial(b.reaching, clipped=True)
    x = within(b.linear((np.sqrt(gamma), x), bias=-np.sqrt(gamma) * centre), -side, side)
    length = within(b.apply(Total(1, squares=True), x), 0, reach)
    nearness = within(dense(b, x, 2 * vectors, -squares), -FARTHEST, reach - FARTHEST)
    return b.apply(BELL, within(b.subtract(nearness, length), -FARTHEST, 0))
