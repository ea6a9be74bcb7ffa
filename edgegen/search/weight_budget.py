"""The search run the other way: narrows the weights that lose least for each byte that they save."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from edgegen.errors import EdgegenError
from edgegen.graph import Tensor
from edgegen.primitives import INT8, Conv
from edgegen.quantize import Calibrated, Precision, Quantized, quantize
from edgegen.search.attribution import Cause
from edgegen.search.cover import cheapest_cover
from edgegen.search.widening import Widener

# Gives the bytes of a model's constants: in all, and for each layer. Only later stages know them.
FlashMeter = Callable[[Quantized], tuple[int, dict[Tensor, int]]]


class FlashMeters(NamedTuple):
    fixed: FlashMeter
    own: FlashMeter  # of the build's target


def narrowable_layers(calibrated: Calibrated) -> list[Tensor]:
    """The results of the layers with weights, except those that are already narrow at no loss."""
    nodes = calibrated.model.graph.walk()
    return [node.output for node in nodes if isinstance(node.op, Conv) and not node.op.lossless]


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
    def bytes_of(precision: Precision) -> tuple[int, dict[Tensor, int]]:
        return meter(quantize(calibrated, precision))

    total, wide = bytes_of(given)
    if total <= budget:
        return given
    every_layer = narrowable_layers(calibrated)
    narrowest = widener.attempt(given.with_narrowed(INT8, every_layer))
    _, narrow = meter(narrowest.quantized)
    savings = {x: wide[x] - narrow[x] for x in every_layer if wide[x] > narrow[x]}
    if (least := bytes_of(given.with_narrowed(INT8, savings))[0]) > budget:
        if given.choices:  # the budget comes before what was widened for accuracy
            return _within(budget, Precision(narrowed=given.narrowed), calibrated, widener, meter)
        raise EdgegenError(
            f"The constants do not fit --weight-budget {budget}. With int8 weights throughout, "
            f"the least that would do is {least} bytes. Raise the budget, or use a smaller model."
        )
    noise: dict[Tensor, float] = defaultdict(float)
    for source in widener.sources(narrowest):
        if source.cause is Cause.APPROXIMATION:
            noise[narrowest.quantized.float_tensors[source.tensor]] += source.share
    # A layer's width can move its neighbours' formats, and so their bytes. So measure again after each pass.
    while total > budget:
        waiting = {x: saving for x, saving in savings.items() if x not in given.narrowed}
        given = given.with_narrowed(INT8, cheapest_cover(waiting, noise, total - budget))
        total, _ = bytes_of(given)
    return given
