"""The search run the other way: gives each layer's weights the fewest bits, for a budget of bytes or a goal in dB.

Each layer is narrowed alone, to see how much noise its weights leave in the outputs. A bit less makes that noise four
times as large, which predicts it at all widths. Starting from two bits everywhere, each next byte then goes where it
removes most noise. The prediction is best near the width that was tried, so the widths that it gives are tried too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from edgegen.errors import EdgegenError
from edgegen.graph import Tensor
from edgegen.primitives import INT8, INT16, Choice, Conv, WeightEncoding
from edgegen.primitives.weight_encoding import CODED_WIDTHS
from edgegen.quantize import Calibrated, Precision, Quantized, quantize
from edgegen.search import tuning
from edgegen.search.widening import Attempt, Goal, Widener
from edgegen.targets.cycles import unpacking_cycles

# Gives the bytes of a model's constants: in all, and for each layer. Only later stages know them.
FlashMeter = Callable[[Quantized], tuple[int, dict[Tensor, int]]]
Widths = dict[Tensor, int]  # the bits of each layer's weights

FULL = INT16.bits  # stands for the weights as they would be with no budget
WIDTHS = (*CODED_WIDTHS, FULL)


class FlashMeters(NamedTuple):
    fixed: FlashMeter
    own: FlashMeter  # of the build's target


def with_int8_weights(given: Precision, calibrated: Calibrated) -> Precision:
    return _narrowed(given, dict.fromkeys(_narrowable_layers(calibrated), INT8))


def fewest_bytes(
    goal: Goal, given: Precision, calibrated: Calibrated, judges: Sequence[Widener], meter: FlashMeter
) -> Precision:
    """The narrowest weights that meet the goal for the last of the `judges`.

    If `given` misses the goal too, they may lose half of what is noticeable.
    """
    search, margin = _WidthSearch(given, calibrated, judges, meter, goal), 10 ** (tuning.NOTICEABLE_DB / 20)
    most_noise = max(10 ** (-goal.db / 10), search.floor * margin)
    aim = most_noise - search.floor

    def fewest_within(aim: float) -> Widths:
        return next((each for each in search.widenings() if search.noise(each) <= aim), met[0])

    met = [dict.fromkeys(search.layers, FULL)]
    search.try_each(dict.fromkeys(search.layers, tuning.FIRST_WIDTH))
    search.try_each(fewest_within(aim))
    for attempt in range(tuning.MOST_WIDTH_ROUNDS):
        search.measure(widths := fewest_within(aim))
        if (noise := search.true_noise(widths)) <= most_noise:
            met.append(widths)
        if len(met) > 1 and attempt + 1 >= tuning.WIDTH_ROUNDS:
            break
        # The prediction may be off by a common factor, so aim from what was measured, and lower with each miss.
        ratio = (most_noise - search.floor) / max(noise - search.floor, most_noise / 10)
        aim = search.noise(widths) * ratio / margin ** max(attempt + 2 - tuning.WIDTH_ROUNDS, 0.5)
    return search.precision(min(met, key=search.bytes))


def within_budget(
    budget: int, given: Precision, calibrated: Calibrated, judges: Sequence[Widener], meters: FlashMeters
) -> Precision:
    """Goes by the fixed meter, so that all targets get the same bits. If that result does not fit, goes by its own."""
    with suppress(EdgegenError):
        precision = _within(budget, given, calibrated, judges, meters.fixed)
        if meters.own is meters.fixed or meters.own(quantize(calibrated, precision))[0] <= budget:
            return precision
    return _within(budget, given, calibrated, judges, meters.own)


def _within(
    budget: int, given: Precision, calibrated: Calibrated, judges: Sequence[Widener], meter: FlashMeter
) -> Precision:
    if meter(quantize(calibrated, given))[0] <= budget:
        return given
    search = _WidthSearch(Precision(given.choices), calibrated, judges, meter, Goal(0))
    if (least := search.measure(narrowest := next(search.widenings()))) > budget:
        if given.choices:  # the budget comes before what was widened for accuracy
            return _within(budget, Precision(), calibrated, judges, meter)
        db = judges[-1].attempt(search.precision(narrowest)).score.db
        raise EdgegenError(
            f"The constants do not fit --weight-budget {budget}. With the narrowest weights throughout, the least that "
            f"would do is {least} bytes, and its SQNR is {db:.1f} dB. Raise the budget, or use a smaller model."
        )

    def best_within(limit: float) -> Widths:
        least_noise = search.floor + search.noise([*search.widenings(limit)][-1])
        return [*search.widenings(limit, least_noise)][-1]

    search.try_each(dict.fromkeys(search.layers, tuning.FIRST_WIDTH))
    search.try_each(best_within(budget))
    search.measure(best_within(budget))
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
    """What each width costs one layer. Bytes and noises are there as far as they have been measured."""

    cycles: list[float]  # that unpacking adds, for each of WIDTHS
    bytes: dict[int, int] = field(default_factory=dict)
    noises: list[tuple[int, float]] = field(default_factory=list)  # a width, and the noise that its weights caused

    def bytes_at(self, bits: int) -> float:
        """Bytes grow in a line with the bits of the codes."""
        if bits in self.bytes:
            return self.bytes[bits]
        low, high = min(self.bytes), max(self.bytes.keys() - {FULL})
        return self.bytes[low] + (bits - low) * (self.bytes[high] - self.bytes[low]) / (high - low)

    def noise_at(self, bits: int) -> float:
        """The mean in dB of what the trials predict, so that all judges have a say. Nearer widths count more."""
        if bits == FULL or not self.noises:
            return 0
        tried, noises = np.array(self.noises).T
        return float(2 ** np.average(np.log2(noises) + 2 * (tried - bits), weights=2.0 ** -np.abs(tried - bits)))


class _WidthSearch:
    """Noise is a share of the signal's power, as the goal scores it. `floor` is the noise with no weights narrowed.

    The first of the `judges` has many samples, but the rounding was fitted to them. The last has the held-out ones.
    """

    def __init__(
        self, given: Precision, calibrated: Calibrated, judges: Sequence[Widener], meter: FlashMeter, goal: Goal
    ) -> None:
        self._given, self._calibrated, self._judges, self._meter, self._goal = given, calibrated, judges, meter, goal
        self.layers = {
            node.output: _LayerCosts([trips * unpacking_cycles(node, WeightEncoding(bits)) for bits in WIDTHS])
            for node, trips in calibrated.model.graph.trips_by_node().items()
            if isinstance(node.op, Conv)
        }
        plain = [judge.attempt(given) for judge in judges]
        self._floors, self._cycles = list(map(self._noise_of, plain)), max(plain[0].price.cycles, 1)
        self.floor, self._other_bytes = self._floors[-1], 0
        for bits in (FULL, INT8.bits, CODED_WIDTHS.start):
            self.measure(dict.fromkeys(self.layers, bits))

    def precision(self, widths: Widths) -> Precision:
        return _narrowed(self._given, {x: WeightEncoding(bits) for x, bits in widths.items() if bits < FULL})

    def measure(self, widths: Widths) -> int:
        """The bytes of all constants."""
        total, by_layer = self._meter(quantize(self._calibrated, self.precision(widths)))
        for x, bits in widths.items():
            self.layers[x].bytes[bits] = by_layer[x]
        self._other_bytes = total - sum(by_layer[x] for x in widths)
        return total

    def try_each(self, widths: Widths) -> None:
        """Narrows one layer at a time. A noise that drowns in the floor is noted only if there is no better figure."""
        for x, bits in widths.items():
            costs, precision = self.layers[x], self.precision({x: bits})
            if bits == FULL or bits in dict(costs.noises) or 0 < costs.noise_at(bits) < min(self._floors):
                continue
            pairs = [
                (self._noise_of(judge.attempt(precision)), floor)
                for judge, floor in zip(self._judges, self._floors, strict=True)
            ]
            if not costs.noises or all(noise > 2 * floor for noise, floor in pairs):
                costs.noises += [(bits, max(noise - floor, floor / len(self.layers))) for noise, floor in pairs]

    def true_noise(self, widths: Widths) -> float:
        """Of the whole model, for the last judge."""
        return self._noise_of(self._judges[-1].attempt(self.precision(widths)))

    def _noise_of(self, attempt: Attempt) -> float:
        return 10 ** (-self._goal.score(attempt).db / 10)

    def bytes(self, widths: Widths) -> float:
        return self._other_bytes + sum(self.layers[x].bytes_at(bits) for x, bits in widths.items())

    def noise(self, widths: Widths) -> float:
        """That the weights are predicted to add."""
        return sum(self.layers[x].noise_at(bits) for x, bits in widths.items())

    def widenings(self, limit: float = inf, total_noise: float = 0) -> Iterator[Widths]:
        """From the fewest bytes on, widens one layer at a time, for as long as the bytes stay within `limit`.

        The time that unpacking takes counts as a share of the `total_noise` that is expected.
        """
        costs, shape = self.layers.values(), (len(self.layers), len(WIDTHS))
        sizes = np.reshape([each.bytes_at(bits) for each in costs for bits in WIDTHS], shape).astype(float)
        noises = np.reshape([each.noise_at(bits) for each in costs for bits in WIDTHS], shape)
        time_shares = np.reshape([each.cycles for each in costs], shape) / self._cycles
        noises = noises + total_noise * np.log(10) / 10 * time_shares / tuning.TIME_A_DB
        sizes[:, :-1][sizes[:, :-1] > sizes[:, -1:] - tuning.LEAST_SAVED_BYTES] = inf
        rows, chosen = np.arange(len(sizes)), sizes.argmin(axis=1)
        while True:
            yield {x: WIDTHS[index] for x, index in zip(self.layers, chosen, strict=True)}
            more, less = sizes - sizes[rows, chosen, None], noises[rows, chosen, None] - noises
            fits = self._other_bytes + sizes[rows, chosen].sum() + more <= limit
            gains = np.where(fits & (less > 0), less / np.maximum(more, 1), 0)
            if not gains.any():
                return
            row, column = divmod(int(gains.argmax()), len(WIDTHS))
            chosen[row] = column
