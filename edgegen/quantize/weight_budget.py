"""Chooses the layers that get int8 weights."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from edgegen.errors import EdgegenError
from edgegen.graph import Array, Model, Tensor
from edgegen.graph.formats import frac_bits_for
from edgegen.graph.interpreter import run_model
from edgegen.options import Options
from edgegen.primitives import Conv
from edgegen.primitives.conv import BYTE_MAX
from edgegen.quantize.calibrated import Calibrated
from edgegen.quantize.precision import Precision
from edgegen.quantize.quantizer import Quantized, precision_by_rules, quantize
from edgegen.quantize.reference import run_reference

TRIAL_SAMPLES = 32

# Gives the bytes of a model's constants: in all, and for each layer. Only later stages know them.
FlashMeter = Callable[[Quantized], tuple[int, dict[Tensor, int]]]


def choose_precision(calibrated: Calibrated, options: Options, meter: FlashMeter) -> tuple[Precision, float | None]:
    """Also tells how much `--weight-budget` lowered the SQNR, if it narrowed any layer."""
    trials = _Trials(calibrated, meter)
    narrow: Collection[Tensor] = calibrated.byte_roundings if options.weights == "int8" else ()
    cost_db = None
    if options.weight_budget is not None and (fewest := trials.within(options.weight_budget, narrow)) != narrow:
        narrow, cost_db = fewest, trials.sqnr_db(narrow) - trials.sqnr_db(fewest)
    return precision_by_rules(calibrated, narrow), cost_db


class _Trials:
    """Quantizes one model in several ways. A layer is named by the tensor that it computes."""

    def __init__(self, calibrated: Calibrated, meter: FlashMeter) -> None:
        self._calibrated, self._model, self._meter = calibrated, calibrated.model, meter
        inputs = calibrated.calibration.inputs
        step = 1 if self._model.state else max(1, len(inputs[0]) // TRIAL_SAMPLES)
        self._inputs = [samples[::step][:TRIAL_SAMPLES] for samples in inputs]

    def quantized(self, narrow: Collection[Tensor]) -> Quantized:
        return quantize(self._calibrated, precision_by_rules(self._calibrated, narrow))

    def within(self, budget: int, given: Collection[Tensor]) -> Collection[Tensor]:
        """The layers to narrow: those that lose least for each byte that they save, and no more than it takes."""
        total, wide = self._bytes(given)
        if total <= budget:
            return given
        _, narrow = self._bytes(self._calibrated.byte_roundings)
        savings = {
            layer: wide[layer] - narrow[layer]
            for layer in self._calibrated.byte_roundings
            if wide[layer] > narrow[layer]
        }
        if (least := self._bytes([*given, *savings])[0]) > budget:
            raise EdgegenError(
                f"The constants do not fit --weight-budget {budget}. With int8 weights throughout, "
                f"the least that would do is {least} bytes. Raise the budget, or use a smaller model."
            )
        noise = {layer: self._noise(layer) for layer in savings}
        waiting, excess = sorted(savings, key=lambda layer: noise[layer] / savings[layer]), total - budget
        chosen: list[Tensor] = []
        while excess > 0:
            taken = []
            while excess > 0 and waiting:
                taken.append(waiting.pop(0))
                excess -= savings[taken[-1]]
            for layer in sorted(taken, key=noise.__getitem__, reverse=True):
                if savings[layer] <= -excess:  # a larger one that came later has made it needless
                    taken.remove(layer)
                    waiting.append(layer)
                    excess += savings[layer]
            chosen += taken
            excess = self._bytes(chosen)[0] - budget
        return chosen

    def sqnr_db(self, narrow: Collection[Tensor]) -> float:
        return float(-10 * np.log10(self._worst_error(run_reference(self.quantized(narrow).model, self._inputs))))

    def _bytes(self, narrow: Collection[Tensor]) -> tuple[int, dict[Tensor, int]]:
        return self._meter(self.quantized(narrow))

    def _noise(self, layer: Tensor) -> float:
        """The error of the float graph with this one layer's weights rounded."""
        model = self._model.copy()
        node = next(node for node in model.graph.walk() if layer in node.outputs)
        conv = node.op
        assert isinstance(conv, Conv)
        unit = np.ldexp(
            1.0, np.minimum(frac_bits_for(np.abs(conv.weights).max(axis=(1, 2, 3), keepdims=True), BYTE_MAX), 100)
        )
        node.op = replace(conv, weights=self._calibrated.byte_roundings[layer](conv.weights * unit, np.ones(1)) / unit)
        return self._worst_error(self._run(model))

    def _run(self, model: Model) -> list[Array]:
        return run_model(model, [port.to_graph(x) for port, x in zip(model.inputs, self._inputs, strict=True)])

    @cached_property
    def _exact(self) -> list[Array]:
        return self._run(self._model)

    def _worst_error(self, outputs: Sequence[Array]) -> float:
        """The largest ratio of noise to signal among the outputs."""
        tiny, pairs = np.finfo(np.float32).tiny, zip(self._exact, outputs, strict=True)
        return max(float((np.nansum((y - ours) ** 2) + tiny) / (np.nansum(y**2) + tiny)) for y, ours in pairs)
