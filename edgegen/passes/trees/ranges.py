"""An input that only trees read needs no room beyond their thresholds, whatever calibration shows.

So it can also spare its highest integer, which then stands for a missing value.
"""

from dataclasses import replace

import numpy as np

from edgegen.graph import Model
from edgegen.primitives import Trees

MARGIN = 2.0**-12  # of the range, so that a value that saturates is still beyond the last threshold


def note_split_ranges(model: Model) -> None:
    consumers = model.graph.consumers()
    for index, (port, tensor) in enumerate(model.input_tensors):
        ensembles = [node.op for node in consumers[tensor] if isinstance(node.op, Trees)]
        is_only_split = 0 < len(ensembles) == len(consumers[tensor]) and tensor not in model.graph.outputs
        if not is_only_split or port.stored_as or port.is_pcm:
            continue
        low, high = np.full(tensor.shape, np.inf), np.full(tensor.shape, -np.inf)
        for trees in ensembles:
            is_finite = np.isfinite(trees.thresholds)
            features, thresholds = trees.features[is_finite], trees.thresholds[is_finite, None]
            np.minimum.at(low.reshape(-1, trees.feature_count).T, features, thresholds)
            np.maximum.at(high.reshape(-1, trees.feature_count).T, features, thresholds)
        if (axis := port.stored_time_axis) is not None:  # all steps of a signal are stored alike
            low, high = low.min(axis, keepdims=True), high.max(axis, keepdims=True)
        low, high = (np.nan_to_num(end, posinf=0, neginf=0) for end in (low, high))  # of a feature that no split reads
        margin = np.maximum(-low, high) * MARGIN
        # A feature whose only threshold is zero says nothing about its size.
        margin = np.where(margin > 0, margin, margin.max() or 1)
        back = np.argsort(port.order or range(low.ndim))
        ends = (low - margin).transpose(back), (high + margin).transpose(back)
        model.inputs[index] = port = replace(port, split_range=ends)
        for node, trees in zip(consumers[tensor], ensembles, strict=True):
            node.op = replace(trees, takes_missing=port.takes_missing)
