"""Decides which way a sensor's count goes at a threshold that lies right on it.

XGBoost's thresholds are values of its training data, and so lie on counts. The last digit of `--input-range` or of a
log then says whether such a count is a hair above or below. Only the calibration samples show what was meant.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgegen.graph import Array, Model, Port
from edgegen.primitives import Trees

MOST_BLUR = 0.1  # counts. Samples that lie further from whole counts did not come from this sensor.


def with_ties_settled(model: Model, samples: Sequence[Array]) -> Model:
    model = model.copy()
    consumers = model.graph.consumers()
    for (port, tensor), real in zip(model.input_tensors, samples, strict=True):
        nodes = [node for node in consumers[tensor] if isinstance(node.op, Trees)]
        if port.stored_as and nodes:
            counts = _counts(port, real)
            for node in nodes:
                assert isinstance(node.op, Trees)
                node.op = _settled(node.op, counts)
    return model


def _counts(port: Port, real: Array) -> Array:
    """A sample that is the float32 of a whole count is that count."""
    whole = np.rint(counts := port.to_graph(real))
    return np.where((whole * port.gain + port.offset).astype(np.float32) == port.reordered(real), whole, counts)


def _settled(trees: Trees, counts: Array) -> Trees:
    """Moves the thresholds a little up or down, if whole counts then reach the leaves that the samples do."""
    blur = np.abs(counts - (whole := np.rint(counts))).max()
    if not 0 < blur < MOST_BLUR:
        return trees
    wanted = trees.evaluate(counts)
    candidates = (replace(trees, thresholds=trees.thresholds + shift) for shift in (0, -2 * blur, 2 * blur))
    return min(candidates, key=lambda each: np.square(each.evaluate(whole) - wanted).sum())
