"""The search run the other way: narrows the weights that lose least for each byte that they save."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from edgegen.errors import EdgegenError
from edgegen.graph import Tensor
from edgegen.primitives import Choice, Conv
from edgegen.quantize import Calibrated, Precision, Quantized, quantize
from edgegen.search.blame import Cause
from edgegen.search.cover import cheapest_cover
from edgegen.search.widening import Widener

# Gives the bytes of a model's constants: in all, and for each layer. Only later stages know them.
FlashMeter = Callable[[Quantized], tuple[int, dict[Tensor, int]]]


class Meters(NamedTuple):
    fixed: FlashMeter
    own: FlashMeter  # of the build's target


def all_byte_weights(calibrated: Calibrated) -> Precision:
    convs = [(node.output, node.op) for node in calibrated.model.graph.walk() if isinstance(node.op, Conv)]
    layers = (result for result, conv in convs if Choice.BYTE_WEIGHTS in conv.choices)
    return Precision.of(Choice.BYTE_WEIGHTS, layers)


def within_budget(budget: int, given: Precision, calibrated: Calibrated, widener: Widener, meters: Meters) -> Precision:
    """Goes by the fixed meter, so that all targets get the same bits, unless the target's own bytes forbid that."""
    with suppress(EdgegenError):
        precision = _within(budget, given, calibrated, widener, meters.fixed)
        if meters.own is meters.fixed or meters.own(quantize(calibrated, precision))[0] <= budget:
            return precision
    return _within(budget, given, calibrated, widener, meters.own)


def _within(budget: int, given: Precision, calibrated: Calibrated, widener: Widener, meter: FlashMeter) -> Precision:
    def bytes_of(precision: Precision) -> tuple[int, dict[Tensor, int]]:
        return meter(quantize(calibrated, precision))

    total, wide = bytes_of(given)
    if total <= budget:
        return given
    every_layer = all_byte_weights(calibrated)
    narrowest = widener.attempt(given | every_layer)
    _, narrow = meter(narrowest.quantized)
    savings = {x: wide[x] - narrow[x] for x in every_layer.choices if wide[x] > narrow[x]}
    if (least := bytes_of(given | Precision.of(Choice.BYTE_WEIGHTS, savings))[0]) > budget:
        if given - every_layer:  # the budget comes before what was widened for accuracy
            return _within(budget, given.only(Choice.BYTE_WEIGHTS), calibrated, widener, meter)
        raise EdgegenError(
            f"The constants do not fit --weight-budget {budget}. With int8 weights throughout, "
            f"the least that would do is {least} bytes. Raise the budget, or use a smaller model."
        )
    noise: dict[Tensor, float] = defaultdict(float)
    for culprit in widener.culprits(narrowest):
        if culprit.cause is Cause.APPROXIMATION:
            noise[narrowest.quantized.float_tensors[culprit.tensor]] += culprit.share
    # A layer's width can move its neighbours' formats, and so their bytes. So the sum is checked, and made up.
    while total > budget:
        waiting = {x: saving for x, saving in savings.items() if Choice.BYTE_WEIGHTS not in given[x]}
        given |= Precision.of(Choice.BYTE_WEIGHTS, cheapest_cover(waiting, noise, total - budget))
        total, _ = bytes_of(given)
    return given
