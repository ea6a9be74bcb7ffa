"""What the errors of the outputs are measured against.

Each output's SQNR is taken over all of its values. That figure can hide a quantity in small units beside one in large
units, a small prediction beside large ones, or all ordinary samples beside one outlier. Such an output is judged by
column, by sample or by its typical samples as well.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgegen.accuracy import EXACT_DB, OutputAccuracy
from edgegen.graph import Array, Graph, Model, Tensor
from edgegen.primitives import Concat, Function, Product, Softmax
from edgegen.primitives.movement import Movement
from edgegen.quantize.calibrated import growing_state

HIDDEN = 100  # how many times weaker than the rest something must be, for the overall figure to say nothing about it
MOST_COLUMNS = 128  # a longer axis is a signal or an image, and not a list of quantities
TYPICAL_SHARE = 0.9  # of the samples, without the largest
QUIETER_POWER = 1 / 4  # a few samples are held against their own power, but at least against this share of the usual
FEWEST_VALUES = 8  # from which a column's spread can be told
SAMPLE_ALLOWANCE_DB = 10  # the worst of many samples may be this far below the goal
PROBABILITY_SPREAD = 0.1  # what the error of a probability is measured against, however still it stands
FLOAT32_SPREAD = 2.0**-16  # of a value. Its float32 shows less variation than that too coarsely to judge by.
# For an integer output, a tenth of wrong values counts as 30 dB, and a hundredth as 50.
DISAGREEMENT_NOISE = 0.1


@dataclass(frozen=True)
class View:
    """One way to judge an output: the error's power is summed over `axes`, and each sum is held against `signal`."""

    output: int
    kind: str  # "overall", "column", "sample", "typical", or "equal" for the wrong values of an integer output
    axes: tuple[int, ...] | None
    signal: Array
    allowance_db: float = 0  # by which it may fall short of the others
    counts: Array | bool = True  # which elements are summed

    def noise(self, error: Array) -> Array:
        """The ratio of noise to signal in each sum."""
        if self.kind == "equal":  # one near tie proves nothing
            return np.array(DISAGREEMENT_NOISE * (max(int(np.count_nonzero(error)) - 1, 0) / error.size) ** 2)
        return np.asarray(np.square(error).sum(self.axes, keepdims=True, where=self.counts) / self.signal) * 10 ** (
            -self.allowance_db / 10
        )


@dataclass(frozen=True)
class Score:
    views: Sequence[View]
    errors: Sequence[Array]  # of each output, samples first

    def lenient(self, db: float) -> Score:
        """The same, but the views by column and by sample may fall `db` further short."""
        views = [replace(view, allowance_db=view.allowance_db + db) if view.axes else view for view in self.views]
        return replace(self, views=views)

    @cached_property
    def by_view(self) -> list[tuple[View, float]]:
        """The dB of each, where it is worst."""
        return [(view, _decibels(view.noise(self.errors[view.output]).max())) for view in self.views]

    @property
    def db(self) -> float:
        return min((db for _, db in self.by_view), default=EXACT_DB)

    @property
    def total_db(self) -> float:
        """Of all the noises together. It shows progress even while the worst sample is still rounded to zero."""
        return _decibels(sum(float(view.noise(self.errors[view.output]).sum()) for view in self.views))

    @property
    def uncertainty_db(self) -> float:
        """Two standard errors of the figure, as told by how much the noise differs from sample to sample."""
        noise = self._by_sample()
        return float(2 * 10 / np.log(10) * noise.std() / noise.mean() / len(noise) ** 0.5) if noise.any() else 0

    def overall(self, outputs: Sequence[OutputAccuracy]) -> list[OutputAccuracy]:
        """The same outputs, with the SQNR that this score gives them."""
        figures = {view.output: db for view, db in self.by_view if view.kind == "overall"}
        return [replace(each, sqnr_db=figures.get(index, each.sqnr_db)) for index, each in enumerate(outputs)]

    def worst_samples(self, count: int) -> Array:
        """A flag for each sample, which is set for the `count` that add most to the noise."""
        noise = self._by_sample()
        return np.isin(range(len(noise)), np.argsort(-noise)[:count])

    def _by_sample(self) -> Array:
        pairs = zip(self.weights(), self.errors, strict=True)
        return np.sum([(weights * error**2).reshape(len(error), -1).sum(axis=1) for weights, error in pairs], axis=0)

    def weights(self) -> list[Array]:
        """How much the square of each error counts. The further a figure falls short, the more it does."""
        weights = [np.zeros(error.shape) for error in self.errors]
        for view in self.views:
            error = self.errors[view.output]
            urgency = (noise := view.noise(error)) * 10 ** (self.db / 10)
            if view.kind == "equal":
                wrong = error != 0
                weights[view.output][wrong] += urgency * noise / wrong.sum() / error[wrong] ** 2 if noise else 0
            else:
                weights[view.output] += (
                    np.where(view.counts, urgency, 0) / view.signal * 10 ** (-view.allowance_db / 10)
                )
        return weights


class Yardstick:
    """`exact` are the float model's outputs. On made-up samples, only the overall figures mean anything.

    A few samples may all be alike, or all empty. So what is usual for an output is also told by its `others`.
    """

    def __init__(
        self, model: Model, exact: Sequence[Array], *, others: Sequence[Array] = (), overall_only: bool = False
    ) -> None:
        self.exact, bounded = exact, bounded_elements(model.graph)
        # The elements of a state that the caller carries are no quantities of their own.
        state = set() if model.state else growing_state(model)
        self._views: list[View] = []
        self.usual = [np.concatenate(pair) for pair in zip(exact, others, strict=True)] if others else exact
        for index, (port, tensor) in enumerate(model.output_tensors):
            values, usual = _finite(exact[index]), _finite(self.usual[index])
            if port.dtype.kind != "f":
                self._views.append(View(index, "equal", None, np.ones(())))
            elif power := max(np.square(values).mean(), np.square(usual).mean() * QUIETER_POWER):
                self._views.append(View(index, "overall", None, np.asarray(power * values.size)))
                if not overall_only and tensor not in state and len(usual) >= FEWEST_VALUES:
                    is_bounded = bounded.get(tensor, np.zeros((1, *tensor.shape), bool))
                    self._views += _by_column(index, usual, is_bounded, values.size)
                    self._views += [] if is_bounded.any() else _by_typical_samples(index, usual, values)
                    # The samples of a model with state are the steps of one signal, in which a pause is just quiet.
                    self._views += [] if model.state or is_bounded.any() else _by_sample(index, usual, values)

    def score(self, ours: Sequence[Array]) -> Score:
        pairs = zip(self.exact, ours, strict=True)
        return Score(self._views, [np.where(np.isfinite(y), got - np.asarray(y, np.float64), 0) for y, got in pairs])


def _decibels(noise: float) -> float:
    return float(np.clip(-10 * np.log10(noise), -EXACT_DB, EXACT_DB)) if noise else EXACT_DB


def _finite(values: Array) -> Array:
    return np.nan_to_num(np.asarray(values, np.float64), posinf=0, neginf=0)


def _by_column(output: int, values: Array, is_bounded: Array, size: int) -> Iterator[View]:
    """Each column must keep its own variation. Columns lie along the last axis, or along the channels of an image."""
    long_axes: list[int | None] = [axis for axis in range(1, values.ndim) if values.shape[axis] > 1]
    for axis in dict.fromkeys([*long_axes[-1:], *long_axes[:1]] or [None]):
        columns = 1 if axis is None else values.shape[axis]
        others, count = tuple(a for a in range(values.ndim) if a != axis), size // columns
        if columns > MOST_COLUMNS:
            continue
        variance = np.maximum(
            values.var(others, keepdims=True), (FLOAT32_SPREAD * values.mean(others, keepdims=True)) ** 2
        )
        # A column that nearly always rests, as behind a ReLU, has no units of its own to speak of.
        moves = (values > values.min(others, keepdims=True)).mean(others, keepdims=True) >= 1 - TYPICAL_SHARE
        variance = np.where(moves, variance, np.inf)
        variance = np.where(
            is_bounded.all(others, keepdims=True), np.maximum(variance, PROBABILITY_SPREAD**2), variance
        )
        if variance.min() * HIDDEN < np.square(values).mean():
            yield View(output, "column", others, variance * count)


def _by_sample(output: int, usual: Array, values: Array) -> Iterator[View]:
    """For an output whose size spans decades on both sides of its median. One that only comes near zero does not."""
    others = tuple(range(1, values.ndim))
    powers = np.square(usual).sum(others)
    small, middle, large = np.quantile(powers[powers > 0], [0.05, 0.5, 0.95])
    # Beyond its large samples, such an output still grows by factors. A Softplus grows only by steps.
    if small * HIDDEN < middle < large / HIDDEN and large * HIDDEN**0.5 < powers.max():
        power = np.square(values).sum(others, keepdims=True)
        if usual[0].size == 1 and usual.min() < 0 < usual.max():  # where it crosses zero, no format is fine enough
            power = np.maximum(power, small)
        yield View(output, "sample", others, np.where(power > 0, power, np.inf), SAMPLE_ALLOWANCE_DB)


def _by_typical_samples(output: int, usual: Array, values: Array) -> Iterator[View]:
    """For an output in which a few samples hold nearly all the power."""
    others = tuple(range(1, values.ndim))
    powers = np.square(usual).sum(others)
    limit = np.quantile(powers, TYPICAL_SHARE)
    typical, counts = powers[powers <= limit].mean(), np.square(values).sum(others, keepdims=True) <= limit
    if 0 < typical * HIDDEN < powers.mean() and counts.any():
        yield View(output, "typical", (0, *others), np.asarray(typical * counts.sum()), counts=counts)


def bounded_elements(graph: Graph) -> dict[Tensor, Array]:
    """Flags the elements that have a full scale by the mathematics, as probabilities do."""
    flags: dict[Tensor, Array] = {}
    for node in graph.nodes:
        if isinstance(op := node.op, Softmax) or (isinstance(op, Function) and op.levels_off):
            flags[node.output] = np.broadcast_to(True, (1, *node.output.shape))
        elif isinstance(op, Product) and all(x in flags for x in node.inputs):
            flags[node.output] = flags[node.inputs[0]] & flags[node.inputs[1]]
        elif isinstance(op, Movement | Concat) and any(x in flags for x in node.inputs):
            flags[node.output] = op.evaluate(*(flags.get(x, np.zeros((1, *x.shape), bool)) for x in node.inputs))
    return flags
