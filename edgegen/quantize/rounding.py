"""Rounds narrow weights one at a time, passing each error on to the weights whose inputs can make up for it.

This is the method of Frantar et al., "GPTQ" (2022), which needs only the covariance of a layer's inputs.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from edgegen.graph import Array, Model, Node, Tensor
from edgegen.graph.interpreter import apply_clip, batches, run_graph
from edgegen.primitives import Conv, WeightEncoding
from edgegen.primitives.base import Rounding
from edgegen.quantize.recording import Recording

LONGEST_SUM = 2048  # beyond which the covariance is too large, and rounding is plain
PATCHES_A_BATCH = 2048


@dataclass
class CompensatedRounding:
    """Gathers the windows that a convolution sees, and then rounds its weights."""

    conv: Conv
    count: int = 0
    sums: Array | float = 0.0  # [groups, terms]
    products: Array | float = 0.0  # [groups, terms, terms]
    _spreadings: dict[bytes, Array] = field(default_factory=dict)

    def add(self, images: Array, random: np.random.Generator) -> None:
        windows, conv = self.conv.window.patches(images), self.conv
        positions = windows.shape[:-3]
        chosen = np.unravel_index(random.permutation(np.prod(positions))[:PATCHES_A_BATCH], positions)
        by_group = np.nan_to_num(windows[chosen], posinf=0, neginf=0).reshape(
            -1, conv.window.taps, conv.groups, conv.weights.shape[-1]
        )
        patches = by_group.transpose(2, 0, 1, 3).reshape(conv.groups, -1, conv.terms)
        self.count += patches.shape[1]
        self.sums = self.sums + patches.sum(axis=1)
        self.products = self.products + patches.swapaxes(1, 2) @ patches

    def _spreading(self, steps: Array) -> Array:
        """Row j tells how an error in weight j is best passed on to the later ones. Inputs count in their `steps`."""
        mean, terms = self.sums / steps / self.count, self.conv.terms
        moments = self.products / (steps[:, :, None] * steps[:, None, :]) / self.count
        covariance = moments - mean[:, :, None] * mean[:, None, :]
        power = np.trace(moments, axis1=1, axis2=2) / terms
        variance = np.maximum(np.trace(covariance, axis1=1, axis2=2) / terms, 1e-6 * power)
        # The fewer the samples, the less their covariance is trusted.
        damping = np.where(variance > 0, variance, 1) * (0.01 + 0.1 * terms / self.count)
        relative = covariance / damping[:, None, None] + np.eye(terms)
        upper = np.linalg.cholesky(np.linalg.inv(relative)).swapaxes(1, 2)
        return upper / np.diagonal(upper, axis1=1, axis2=2)[:, :, None]

    def __call__(self, exact: Array, input_steps: Array, encoding: WeightEncoding) -> Array:
        weights = exact.reshape(self.conv.groups, -1, self.conv.terms).copy()
        steps = np.broadcast_to(input_steps / input_steps.max(), exact.shape).reshape(weights.shape)[:, 0]
        if (key := steps.tobytes()) not in self._spreadings:
            self._spreadings[key] = self._spreading(steps)
        for term in range(self.conv.terms):
            nearest = encoding.nearest(weights[..., term])
            error, weights[..., term] = weights[..., term] - nearest, nearest
            weights[..., term + 1 :] -= error[..., None] * self._spreadings[key][:, None, term, term + 1 :]
        # A weight that is nothing at all stays so, or a dead channel would come to life.
        return np.where(np.abs(exact) < 1e-3, 0, weights.reshape(exact.shape))


def roundings(model: Model, recording: Recording, chosen: Array) -> dict[Tensor, Rounding]:
    """A rounding for each convolution, by its result. It is fitted to the samples that have a flag in `chosen`."""
    convs = [(node, node.op) for node in model.graph.walk() if isinstance(node.op, Conv)]
    gathering = {node: CompensatedRounding(conv) for node, conv in convs if conv.terms <= LONGEST_SUM}
    readers: dict[Tensor, list[CompensatedRounding]] = {}
    for node, rounding in gathering.items():
        readers.setdefault(node.inputs[0], []).append(rounding)
    random = np.random.default_rng(0)

    def gather(tensor: Tensor, value: Array, node: Node | None) -> Array:
        value = apply_clip(tensor, value, node)
        for rounding in readers.get(tensor, []):
            rounding.add(value, random)
        return value

    for (numbers,) in batches(model.graph, [np.flatnonzero(chosen)]):
        run_graph(model.graph, recording.graph_inputs(model, numbers), gather)
    return {node.output: rounding for node, rounding in gathering.items() if rounding.count}
