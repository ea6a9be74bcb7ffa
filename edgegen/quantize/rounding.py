"""Rounds narrow weights one at a time, passing each error on to the weights whose inputs can make up for it.

This is the method of Frantar et al., "GPTQ" (2022), which needs only the covariance of a layer's inputs. For coded
weights it is run with several steps for each filter, and the step that leaves the least error is kept.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgegen.graph import Array, Model, Node, Tensor
from edgegen.graph.interpreter import apply_clip, batches, run_graph
from edgegen.primitives import Conv, WeightEncoding
from edgegen.primitives.base import Rounding
from edgegen.quantize.recording import Recording

LONGEST_SUM = 2048  # beyond which the covariance is too large, and each weight is rounded by itself
PATCHES_A_BATCH = 2048
# A layer tries as many sizes of step as make this many weights in all, but within these bounds.
TRIED_WEIGHTS, FEWEST_STEPS, MOST_STEPS = 1 << 19, 3, 32
TERMS_A_BATCH = 16  # whose errors go to all later terms in one product of matrices
NEGLIGIBLE = 1e-3  # of the int16 weights' unit


class _Spreading(NamedTuple):
    """The arrays have a first axis of groups, and their terms are in the `order` in which they are rounded."""

    order: Array
    shares: Array | None  # row j tells how an error in term j is best passed on to the later terms
    prices: Array  # the power that an error of one in each term leaves in the sum, after that


@dataclass
class CompensatedRounding:
    """Gathers the windows that a convolution sees, and then rounds its weights."""

    conv: Conv
    count: int = 0
    sums: Array | float = 0.0  # [groups, terms]
    products: Array | float = 0.0  # [groups, terms, terms]
    _spreadings: dict[bytes, _Spreading] = field(default_factory=dict)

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

    def __call__(self, exact: Array, input_steps: Array, encoding: WeightEncoding) -> tuple[Array, Array]:
        groups, terms = self.conv.groups, self.conv.terms
        input_steps = np.broadcast_to(input_steps / input_steps.max(), exact.shape).reshape(groups, -1, terms)[:, 0]
        if (key := input_steps.tobytes()) not in self._spreadings:
            self._spreadings[key] = self._spreading(input_steps)
        spreading, rows = self._spreadings[key], exact.reshape(len(exact), terms)
        steps = _steps_to_try(rows, encoding)
        in_steps = rows[:, None, spreading.order] / steps[:, :, None]
        by_term = np.ascontiguousarray(in_steps.reshape(groups, -1, terms).swapaxes(1, 2))
        # A weight that is nothing at all stays so, or a dead channel would come to life.
        is_alive = np.abs(by_term * steps.reshape(groups, 1, -1)) >= NEGLIGIBLE
        noise = _round_in_place(by_term, is_alive, spreading, encoding).reshape(steps.shape) * steps**2
        best = np.arange(len(rows)), noise.argmin(axis=1)
        levels = by_term.swapaxes(1, 2).reshape(in_steps.shape)[best]
        return levels[:, np.argsort(spreading.order)], steps[best].astype(np.int64)

    def _spreading(self, steps: Array) -> _Spreading:
        """Inputs count in their `steps`. The terms that vary most go first, while many are left to make up for them."""
        if not self.count:
            return _Spreading(np.arange(self.conv.terms), None, np.ones(steps.shape))
        mean, terms = self.sums / steps / self.count, self.conv.terms
        moments = self.products / (steps[:, :, None] * steps[:, None, :]) / self.count
        covariance = moments - mean[:, :, None] * mean[:, None, :]
        power = np.trace(moments, axis1=1, axis2=2) / terms
        variance = np.maximum(np.trace(covariance, axis1=1, axis2=2) / terms, 1e-6 * power)
        # The fewer the samples, the less their covariance is trusted.
        damping = np.where(variance > 0, variance, 1) * (0.01 + 0.1 * terms / self.count)
        relative = covariance / damping[:, None, None] + np.eye(terms)
        order = np.argsort(-np.diagonal(relative, axis1=1, axis2=2).sum(axis=0), kind="stable")
        upper = np.linalg.cholesky(np.linalg.inv(relative[:, order][:, :, order])).swapaxes(1, 2)
        diagonal = np.diagonal(upper, axis1=1, axis2=2)
        return _Spreading(order, upper / diagonal[:, :, None], diagonal**-2)


def _steps_to_try(rows: Array, encoding: WeightEncoding) -> Array:
    """[filters, tries]. The fewer the bits, the more it pays to clip the largest weights for a finer step.

    There is one more level below zero than above, so a negative step is worth trying too.
    """
    if not encoding.is_coded:
        return np.ones((len(rows), 1))
    count = int(np.clip(TRIED_WEIGHTS // rows.size, FEWEST_STEPS, MOST_STEPS))
    unclipped = np.abs(rows).max(axis=1, keepdims=True) / (encoding.levels[1] + 0.5)
    sizes = np.maximum(np.ceil(unclipped * np.geomspace(1 - 1.2 / encoding.bits, 1.1, count)), 1)
    return np.hstack([sizes, -sizes])


def _round_in_place(weights: Array, is_alive: Array, spreading: _Spreading, encoding: WeightEncoding) -> Array:
    """`weights` is [groups, terms, filters], and counts in steps. Gives the power of each filter's error."""
    errors, shares = np.zeros_like(weights), spreading.shares
    for start in range(0, weights.shape[1], TERMS_A_BATCH):
        batch = slice(start, start + TERMS_A_BATCH)
        if shares is not None:
            weights[:, batch] -= shares[:, :start, batch].swapaxes(1, 2) @ errors[:, :start]
        for term in range(weights.shape[1])[batch]:
            if shares is not None:
                weights[:, term] -= (shares[:, None, start:term, term] @ errors[:, start:term])[:, 0]
            nearest = np.rint(weights[:, term]).clip(*encoding.levels) * is_alive[:, term]
            errors[:, term], weights[:, term] = weights[:, term] - nearest, nearest
    return np.einsum("gtf,gtf,gt->gf", errors, errors, spreading.prices)


def roundings(model: Model, recording: Recording, chosen: Array) -> dict[Tensor, Rounding]:
    """A rounding for each convolution, by its result. It is fitted to the samples that have a flag in `chosen`."""
    gathering = {node: CompensatedRounding(node.op) for node in model.graph.walk() if isinstance(node.op, Conv)}
    readers: dict[Tensor, list[CompensatedRounding]] = {}
    for node, rounding in gathering.items():
        if rounding.conv.terms <= LONGEST_SUM:
            readers.setdefault(node.inputs[0], []).append(rounding)
    random = np.random.default_rng(0)

    def gather(tensor: Tensor, value: Array, node: Node | None) -> Array:
        value = apply_clip(tensor, value, node)
        for rounding in readers.get(tensor, []):
            rounding.add(value, random)
        return value

    for (numbers,) in batches(model.graph, [np.flatnonzero(chosen)]):
        run_graph(model.graph, recording.graph_inputs(model, numbers), gather)
    return {node.output: rounding for node, rounding in gathering.items()}
