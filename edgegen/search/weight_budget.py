"""The search run the other way: gives each layer's weights the fewest bits, for a budget of bytes or a goal in dB.

A bit less makes the noise of a layer's weights four times as large. So one trial, traced back to the layers, predicts
the noise at all widths. Starting from two bits everywhere, each next byte then goes where it removes most noise. The
prediction is best near the widths that were tried, so this is done a few times over.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from edgegen.errors import EdgegenError
from edgegen.graph import Tensor
from edgegen.primitives import INT8, INT16, Choice, Conv, WeightEncoding
from edgegen.primitives.weight_encoding import CODED_WIDTHS
from edgegen.quantize import Calibrated, Precision, Quantized, quantize
from edgegen.search import tuning
from edgegen.search.attribution import Cause
from edgegen.search.widening import Goal, Widener

# Gives the bytes of a model's constants: in all, and for each layer. Only later stages know them.
FlashMeter = Callable[[Quantized], tuple[int, dict[Tensor, int]]]
Widths = dict[Tensor, int]  # the bits of each layer's weights

FULL = INT16.bits  # stands for the weights as they would be with no budget


class FlashMeters(NamedTuple):
    fixed: FlashMeter
    own: FlashMeter  # of the build's target


def with_int8_weights(given: Precision, calibrated: Calibrated) -> Precision:
    return _narrowed(given, dict.fromkeys(_narrowable_layers(calibrated), INT8))


def fewest_bytes(
    goal: Goal, given: Precision, calibrated: Calibrated, widener: Widener, meter: FlashMeter
) -> Precision:
    """The narrowest weights that meet the goal. If `given` misses it too, they may lose a little more."""
    search = _WidthSearch(given, calibrated, widener, meter, goal)
    most_noise = max(10 ** (-goal.db / 10), search.floor * 10 ** (tuning.NOTICEABLE_DB / 20))
    met, excess = [dict.fromkeys(search.layers, FULL)], 1.0
    for attempt in range(tuning.MOST_WIDTH_ROUNDS):
        widths = next((each for each in search.widenings() if search.noise(each) * excess <= most_noise), met[0])
        if (noise := search.try_out(widths)) <= most_noise:
            met.append(widths)
        if attempt + 1 >= tuning.WIDTH_ROUNDS:
            if len(met) > 1:
                break
            excess *= noise / most_noise * 10 ** (tuning.NOTICEABLE_DB / 20)
    return search.precision(min(met, key=search.bytes))


def within_budget(
    budget: int, given: Precision, calibrated: Calibrated, widener: Widener, meters: FlashMeters
) -> Precision:
    """Goes by the fixed meter, so that all targets get the same bits. If that result does not fit, goes by its own."""
    with suppress(EdgegenError):
        precision = _within(budget, given, calibrated, widener, meters.fixed)
        if meters.own is meters.fixed or meters.own(quantize(calibrated, precision))[0] <= budget:
            return precision
    return _within(budget, given, calibrated, widener, meters.own)


def _within(budget: int, given: Precision, calibrated: Calibrated, widener: Widener, meter: FlashMeter) -> Precision:
    if meter(quantize(calibrated, given))[0] <= budget:
        return given
    search = _WidthSearch(Precision(given.choices), calibrated, widener, meter, Goal(0))
    if (least := search.measure(narrowest := next(search.widenings()))) > budget:
        if given.choices:  # the budget comes before what was widened for accuracy
            return _within(budget, Precision(), calibrated, widener, meter)
        db = widener.attempt(search.precision(narrowest)).score.db
        raise EdgegenError(
            f"The constants do not fit --weight-budget {budget}. With the narrowest weights throughout, the least that "
            f"would do is {least} bytes, and its SQNR is {db:.1f} dB. Raise the budget, or use a smaller model."
        )

    def best_within(limit: float) -> Widths:
        return [*search.widenings(limit)][-1]

    for _ in range(tuning.WIDTH_ROUNDS):
        search.try_out(best_within(budget))
    # Bytes are only estimated for a width that has not been tried, and a layer's width can move its neighbours' bytes.
    limit = budget
    for attempt in range(tuning.MOST_WIDTH_ROUNDS):
        if (excess := search.measure(widths := best_within(limit)) - budget) <= 0:
            return search.precision(widths)
        limit -= excess << attempt >> 1
    return search.precision(narrowest)


def _narrowable_layers(calibrated: Calibrated) -> list[Tensor]:
    """The results of the layers with weights, except those that are already narrow at no loss."""
    nodes = calibrated.model.graph.walk()
    return [node.output for node in nodes if isinstance(node.op, Conv) and not node.op.lossless]


def _narrowed(given: Precision, encodings: dict[Tensor, WeightEncoding]) -> Precision:
    """A layer with narrow weights has no use for a cut sum or for int32 weights."""
    return Precision(given.choices, encodings) - Precision.of(Choice.CUT_SUM | Choice.WIDE_WEIGHTS, encodings)


@dataclass
class _LayerCosts:
    """What each width costs one layer, as far as that has been measured."""

    bytes: dict[int, int]
    noises: list[tuple[int, float]]  # each width that was tried, and the noise that its weights left in the outputs

    def bytes_at(self, bits: int) -> float:
        """Bytes grow in a line with the bits of the codes."""
        if bits in self.bytes:
            return self.bytes[bits]
        low, high = min(self.bytes), max(self.bytes.keys() - {FULL})
        return self.bytes[low] + (bits - low) * (self.bytes[high] - self.bytes[low]) / (high - low)

    def noise_at(self, bits: int) -> float:
        """The mean of what each trial predicts, in which the trials of nearer widths count more."""
        if bits == FULL:
            return 0
        tried, noises = np.array(self.noises).T
        return float(np.average(noises * 4.0 ** (tried - bits), weights=4.0 ** -np.abs(tried - bits)))


class _WidthSearch:
    """Noise is a share of the signal's power, as the goal scores it. `floor` is the noise with no weights narrowed."""

    def __init__(
        self, given: Precision, calibrated: Calibrated, widener: Widener, meter: FlashMeter, goal: Goal
    ) -> None:
        self._given, self._calibrated, self._widener, self._meter, self._goal = given, calibrated, widener, meter, goal
        convs = [node.output for node in calibrated.model.graph.walk() if isinstance(node.op, Conv)]
        self.layers = {x: _LayerCosts({}, []) for x in convs}
        self._other_bytes = self._trials = 0
        self.floor = 10 ** (-goal.score(widener.attempt(given)).db / 10)
        self.try_out(dict.fromkeys(convs, tuning.FIRST_WIDTH))
        for bits in (FULL, CODED_WIDTHS.start):
            self.measure(dict.fromkeys(convs, bits))

    def precision(self, widths: Widths) -> Precision:
        return _narrowed(self._given, {x: WeightEncoding(bits) for x, bits in widths.items() if bits < FULL})

    def measure(self, widths: Widths) -> int:
        """The bytes of all constants."""
        total, by_layer = self._meter(quantize(self._calibrated, self.precision(widths)))
        for x, bits in widths.items():
            self.layers[x].bytes[bits] = by_layer[x]
        self._other_bytes = total - sum(by_layer[x] for x in widths)
        return total

    def try_out(self, widths: Widths) -> float:
        """The noise of the whole model."""
        self.measure(widths)
        attempt, shares = self._widener.attempt(self.precision(widths)), defaultdict[Tensor, float](float)
        score, self._trials = self._goal.score(attempt), self._trials + 1
        for source in self._widener.sources(attempt, score, self._trials):
            if source.cause is Cause.APPROXIMATION:
                shares[attempt.quantized.float_tensors[source.tensor]] += source.share
        noise = 10 ** (-score.db / 10)
        for x, bits in widths.items():
            if bits < FULL:
                self.layers[x].noises.append((bits, noise * shares[x]))
        return noise

    def bytes(self, widths: Widths) -> float:
        return self._other_bytes + sum(self.layers[x].bytes_at(bits) for x, bits in widths.items())

    def noise(self, widths: Widths) -> float:
        return self.floor + sum(self.layers[x].noise_at(bits) for x, bits in widths.items())

    def widenings(self, limit: float = inf) -> Iterator[Widths]:
        """From the fewest bytes on, widens one layer at a time, for as long as the bytes stay within `limit`."""
        layers, bits = list(self.layers), [*CODED_WIDTHS, FULL]
        sizes = np.array([[each.bytes_at(width) for width in bits] for each in self.layers.values()]).reshape(
            -1, len(bits)
        )
        noises = np.array([[each.noise_at(width) for width in bits] for each in self.layers.values()]).reshape(
            sizes.shape
        )
        # Unpacking takes time and code, so a layer stays as it is where codes would gain next to nothing.
        noises[:, :-1] += tuning.UNPACKING_NOISE * self.floor / max(len(layers), 1)
        sizes[:, :-1][sizes[:, :-1] > sizes[:, -1:] - tuning.LEAST_SAVED_BYTES] = inf
        rows, chosen = np.arange(len(layers)), sizes.argmin(axis=1)
        while True:
            yield {x: bits[index] for x, index in zip(layers, chosen, strict=True)}
            more, less = sizes - sizes[rows, chosen, None], noises[rows, chosen, None] - noises
            fits = self._other_bytes + sizes[rows, chosen].sum() + more <= limit
            gains = np.where(fits & (less > 0), less / np.maximum(more, 1), 0)
            if not gains.any():
                return
            row, chosen[row] = np.unravel_index(gains.argmax(), gains.shape)
