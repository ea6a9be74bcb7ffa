"""The operators of the domain ai.onnx.ml that skl2onnx writes for scalers, linear models and class labels."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from edgegen.errors import quoted
from edgegen.frontend.builder import Builder, Unsupported, Value, is_integer_valued
from edgegen.frontend.operators.activations import activate
from edgegen.frontend.operators.arithmetic import divide
from edgegen.frontend.operators.matrices import dense
from edgegen.frontend.operators.normalization import unit_length
from edgegen.frontend.operators.reductions import largest, norm
from edgegen.frontend.operators.softmax import softmax
from edgegen.frontend.registry import OnnxNode, operator
from edgegen.graph import Array, Tensor
from edgegen.primitives import ArgMax

ml_operator = partial(operator, domain="ai.onnx.ml")
_TEXT_LABELS = (
    "its class labels are text. Train the model on integer labels, or take only the probabilities with --output"
)


def _rows(b: Builder, x: Value) -> Value:
    return b.with_rank(x, max(2, len(x.shape)))


@ml_operator("Scaler")
def scaler(b: Builder, node: OnnxNode) -> Value:
    scale, offset = np.array(node.attribute("scale", 1.0)), np.array(node.attribute("offset", 0.0))
    return b.linear((scale, node[0]), bias=-scale * offset)


@ml_operator("Normalizer")
def normalizer(b: Builder, node: OnnxNode) -> Value:
    x, length = node[0], node.choice("norm", {"MAX": largest, "L1": norm(1), "L2": norm(2)})
    axis = len(x.shape) - 1
    return divide(b, x, largest(b, x, axis)) if length is largest else unit_length(b, x, axis, length)


@ml_operator("Binarizer")
def binarizer(b: Builder, node: OnnxNode) -> Value:
    return b.step("positive", b.linear((1, node[0]), bias=-node.attribute("threshold")))


@ml_operator("OneHotEncoder", limits="integer categories; an unknown one gives zeros")
def one_hot_encoder(b: Builder, node: OnnxNode) -> Value:
    if not (categories := node.attribute("cats_int64s")):
        raise Unsupported("its categories are text. Train the model on integer categories")
    return _matches(b, node[0] if is_integer_valued(node[0]) else b.step("trunc", node[0]), categories)


@ml_operator("LabelEncoder", limits="numbers only")
def label_encoder(b: Builder, node: OnnxNode) -> Value:
    def numbers(role: str) -> Array:
        given = (node.attribute(f"{role}_{kind}") for kind in ("int64s", "floats", "tensor"))
        if (found := np.asarray(next((each for each in given if each is not None), ""))).dtype.kind not in "iuf":
            raise Unsupported(f"its {role} are text. Train the model on integer labels")
        return found

    keys, values = numbers("keys"), numbers("values")
    default = node.attribute(
        "default_tensor", node.attribute("default_float" if values.dtype.kind == "f" else "default_int64")
    )
    positions = b.multiply(_matches(b, node[0], keys), np.arange(1, len(keys) + 1))
    found = b.reshape(largest(b, positions, len(node[0].shape)), node[0].shape)
    return b.gather(np.append(default, values), 0, found)


def _matches(b: Builder, x: Value, keys: ArrayLike) -> Value:
    """Whether each element equals each of `keys`, along a new last axis."""
    return b.step("zero", b.subtract(b.reshape(x, (*x.shape, 1)), np.asarray(keys)))


@ml_operator("Imputer", limits="not for NaN, which integers lack")
def imputer(b: Builder, node: OnnxNode) -> Value:
    kind = "float" if node.attribute("imputed_value_floats") else "int64"
    if np.isnan(missing := node.attribute(f"replaced_value_{kind}")):
        raise Unsupported(
            "integers have no NaN to replace. Fill in missing values in your own code, and export the rest"
        )
    is_missing = b.step("zero", b.linear((1, node[0]), bias=-missing))
    return b.select(is_missing, np.array(node.attribute(f"imputed_value_{kind}s")), node[0])


def _scores(b: Builder, node: OnnxNode) -> Value:
    x = _rows(b, node[0])
    weights = np.reshape(node.attribute("coefficients"), (-1, x.shape[-1]))
    return dense(b, x, weights, node.attribute("intercepts") or 0.0)


def _transformed(b: Builder, node: OnnxNode, scores: Value) -> Value:
    transforms: dict[str, Callable[[], Value]] = {
        "NONE": lambda: scores,
        "LOGISTIC": lambda: activate(b, scores, "Sigmoid"),
        "SOFTMAX": lambda: softmax(b, scores, 1),
    }
    return node.choice("post_transform", transforms)()


@ml_operator("LinearRegressor", limits="no PROBIT or SOFTMAX_ZERO")
def linear_regressor(b: Builder, node: OnnxNode) -> Value:
    return _transformed(b, node, _scores(b, node))


@ml_operator("LinearClassifier", limits="integer labels; no PROBIT or SOFTMAX_ZERO")
def linear_classifier(b: Builder, node: OnnxNode) -> list[Value | None]:
    scores, labels = _scores(b, node), node.attribute("classlabels_ints")
    if node.wants(0) and not labels:
        raise Unsupported(f"{_TEXT_LABELS} {quoted(node.proto.output[1])}")
    # Runtimes disagree on the two scores that a single row of coefficients stands for, but not on the label.
    is_single = scores.shape[1] == 1
    winner = b.reshape(b.step("positive", scores) if is_single else b.apply(ArgMax(1), scores), scores.shape[:1])
    label = _looked_up(b, np.array(labels), winner) if labels else None
    return [label, None if is_single else _transformed(b, node, scores)]


def _looked_up(b: Builder, table: Value, indices: Value) -> Value:
    if not isinstance(table, Tensor) and table.dtype.kind not in "biuf":
        raise Unsupported(_TEXT_LABELS)
    if not isinstance(table, Tensor) and np.array_equal(table, np.arange(table.size)):
        return b.clip(indices, 0, table.size - 1)
    return b.gather(table, len(table.shape) - 1, indices)


@ml_operator("ArrayFeatureExtractor", limits="numbers only")
def array_feature_extractor(b: Builder, node: OnnxNode) -> Value:
    return _rows(b, _looked_up(b, node[0], b.reshape(node[1], (node[1].size,))))


@ml_operator("FeatureVectorizer")
def feature_vectorizer(b: Builder, node: OnnxNode) -> Value:
    pieces = [b.reshape(x, (x.shape[0], x.size // x.shape[0])) for x in map(partial(_rows, b), node.given)]
    if [x.shape[1] for x in pieces] != node.attribute("inputdimensions"):
        raise Unsupported("its inputdimensions are not the sizes of its inputs")
    return b.concat(pieces, 1)


@ml_operator("ZipMap", limits="the output is the tensor of scores")
def zip_map(b: Builder, node: OnnxNode) -> Value:
    return _rows(b, node[0])
