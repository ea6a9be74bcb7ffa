"""Gives an input that only trees read the order of floats, where no fixed-point format can hold its values.

A power that runs from 1e-6 to 1e3 needs more than 32 bits in fixed point. But trees only compare, so any integers that
keep the order will do. A float32's own bits are such integers, and with them every split goes exactly as in float.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgegen.graph import WIDE_BITS, Array, Model, Port
from edgegen.graph.arrays import float_order
from edgegen.primitives import Trees

FEWEST_BITS = 11  # with fewer of its own in an int32, a value may well land on the wrong side of a threshold
MOST_COARSE_SHARE = 0.01  # of a feature's samples


def with_float_order(model: Model, samples: Sequence[Array]) -> Model:
    model = model.copy()
    consumers = model.graph.consumers()
    for index, ((port, tensor), real) in enumerate(zip(model.input_tensors, samples, strict=True)):
        ensembles = [node.op for node in consumers[tensor] if isinstance(node.op, Trees)]
        if port.takes_missing and not port.is_fed and any(_spans_too_much(port, real, each) for each in ensembles):
            model.inputs[index] = replace(port, stored_as="int32", is_float_order=True)
            model.graph.inputs[index] = stored = replace(tensor, integer_valued=True)
            for node, trees in zip(consumers[tensor], ensembles, strict=True):
                node.op, node.inputs = replace(trees, thresholds=_in_float_order(trees.thresholds)), [stored]
    return model


def _spans_too_much(port: Port, real: Array, trees: Trees) -> bool:
    """Whether some feature has thresholds among samples that are tiny beside its largest threshold."""
    magnitudes = np.abs(port.reordered(real)).reshape(-1, trees.feature_count)
    for feature in np.unique(trees.features):
        thresholds = np.abs(trees.thresholds[(trees.features == feature) & np.isfinite(trees.thresholds)])
        tiny, values = thresholds.max(initial=0) * 2.0 ** (FEWEST_BITS - WIDE_BITS), magnitudes[:, feature]
        if (thresholds < tiny).any() and ((values > 0) & (values < tiny)).mean() > MOST_COARSE_SHARE:
            return True
    return False


def _in_float_order(thresholds: Array) -> Array:
    """The place of the largest float32 that is at most each threshold."""
    nearest = thresholds.astype(np.float32)
    return np.where(np.isinf(thresholds), thresholds, float_order(nearest) - (nearest > thresholds))
