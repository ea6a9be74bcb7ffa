"""Runs the integer reference beside the float model, and warns of all that would make its results wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from edgegen.accuracy import OutputAccuracy, output_accuracies, variation_db
from edgegen.compiler import Compilation
from edgegen.data import Samples
from edgegen.diagnosis import POOR_DB, about_quiet_inputs, explanation, shortfalls
from edgegen.errors import printable, quoted
from edgegen.graph import Array, Model
from edgegen.hops import expected_for, runs_to_compare
from edgegen.progress import working
from edgegen.quantize import Recording, Saturations, run_reference
from edgegen.quantize.reference import saturate
from edgegen.search import Check, Trial, Yardstick, blame

POOR_VARIATION_DB = 20
MOST_UNCERTAINTY_DB = 4
CHANCE_DB = 6  # by which two figures from a few samples may differ
MOST_SAMPLES, MACS_TO_SPEND = 32, 1 << 27
SAMPLES_THAT_VARY = 8  # fewer may well be alike


class Comparison:
    """On all of `samples`, or with `quick` on a few of them and with no count of saturations.

    The build was fitted to the calibration's samples, so on those an output gets its held-out figure instead. That is
    against edgegen's own float graph, and so stands only if onnxruntime bears it out.
    """

    def __init__(self, compilation: Compilation, samples: Samples, *, quick: bool = False) -> None:
        self._compilation, self._samples, self._model = compilation, samples, compilation.program.model
        self._is_calibration = samples is compilation.samples
        if self._is_calibration:  # which are whole windows or clips, even if the C takes hops
            self._model = compilation.whole.model
        self._least_db = compilation.options.accuracy or POOR_DB
        self._check = compilation.chosen.check if self._is_calibration else None
        self.inputs = _some(self._model, samples, self._check) if quick else list(samples.inputs)
        all_runs = runs_to_compare(compilation, samples) if self._model.timing else np.arange(len(samples))
        self.runs = all_runs[: len(self.inputs[0])]  # the numbers of the `inputs` whose outputs are compared
        if quick and self._model.timing:
            self.inputs = [x[: self.runs[-1] + 1] for x in samples.inputs]
        self.saturations = Saturations()
        self.is_made_up = self._is_calibration and compilation.calibration.guessed is not None
        with working("Comparing with the float model"):
            self.results = run_reference(self._model, self.inputs, saturate if quick else self.saturations)
            self._match_float_outputs()
        # An input that only trees read is meant to saturate beyond their thresholds.
        only_split = {port.name for port in self._model.inputs if port.split_range}
        self.saturations = Saturations({x: n for x, n in self.saturations.items() if x.name not in only_split})
        self.outputs = output_accuracies(self._model, self.exact, self.ours)
        self._is_start = bool(self._model.state) and len(self.inputs[0]) < len(samples)
        # A few samples may be quieter than the rest, as the start of a recording often is.
        usual = self._check.widener.yardstick.usual if self._check and quick else ()
        if self._is_start and not self._check and not self.no_oracle:
            everything = list(samples.inputs)
            usual = (
                expected_for(compilation, everything, all_runs).outputs
                if self._model.timing
                else compilation.float_outputs(everything)[0]
            )
        real, overall_only = compilation.as_quantized.float_model, self.is_made_up or self._is_start or self._is_stream
        self._score = Yardstick(real, self.exact, others=usual, overall_only=overall_only).score(self.ours)
        if usual:
            self.outputs = self._score.overall(self.outputs)
        self.held_out_samples = self._check.widener.trial.sample_count if self._check else 0
        if self._check:
            self.outputs = list(map(_borne_out, self._check.outputs, self.outputs))

    @property
    def _is_stream(self) -> bool:
        return bool(self._model.timing) and self._model.is_stream

    def _match_float_outputs(self) -> None:
        """Of the `results` for all `inputs`, `ours` are those that `exact` has. `wholes` are the inputs for ONNX."""
        if self._model.timing:
            expected = expected_for(self._compilation, self.inputs, self.runs)
            self.exact, self.no_oracle, self._note = expected.outputs, expected.no_oracle, expected.note
            self.wholes, self.ours = expected.wholes, expected.matching(self._model.outputs, self.results, self.runs)
        else:
            self.exact, self.no_oracle = self._compilation.float_outputs(self.inputs)
            self.wholes, self.ours, self._note = self.inputs, self.results, None

    def warnings(self) -> Iterator[str]:
        yield from data_warnings(self._model, self._samples)
        if self._note:
            yield self._note
        if inaccuracy := self._on_held_out_samples() or self._on_these_samples():
            yield inaccuracy
        elif not self.is_made_up:
            yield from self._about_variation()
            if self._is_calibration:
                yield from about_quiet_inputs(self._compilation, [x[:MOST_SAMPLES] for x in self.inputs], self.exact)
        if not all(np.isfinite(values).all() for values in self.exact):
            yield "The float model gives NaN or infinity on some samples. There the C gives finite numbers."
        if self.no_oracle:
            yield (
                "onnxruntime cannot run this model, so the SQNR is against edgegen's own float graph: "
                f"{printable(self.no_oracle)}"
            )

    def _on_held_out_samples(self) -> str | None:
        if not (check := self._check):
            return None
        # A figure from a few samples may be lucky, so it must clear the bar by its own uncertainty.
        least_db = self._compilation.options.accuracy or POOR_DB + min(check.score.uncertainty_db, MOST_UNCERTAINTY_DB)
        if not (complaints := list(shortfalls(check.outputs, check.score, least_db))):
            return None
        why = explanation(self._compilation, check.culprits(), on_other_data=False)
        return f"{' '.join(complaints)} That is on samples that the build was not fitted to. {why}"

    def _on_these_samples(self) -> str | None:
        quantized = self._compilation.as_quantized
        real, score = quantized.float_model, self._score
        lenient = score.lenient(CHANCE_DB if self._check else 0)
        if not (complaints := " ".join(shortfalls(self.outputs, lenient, self._least_db))):
            return None
        # The samples that are furthest off are the ones to look into.
        worst = None if self._is_stream else score.worst_samples(MOST_SAMPLES)
        trial = Trial.of(real, Recording.of(real, self.wholes), worst)
        own = Yardstick(real, trial.run_float(real), overall_only=self.is_made_up).score(
            trial.run_integer(quantized.model)
        )
        if own.db > max(score.db + 10, self._least_db) and self._is_stream:
            return (
                f"{complaints} On single clips it reaches {own.db:.1f} dB, so either a state outgrows what it reached "
                "in calibration, or the model depends on the clip's length. Calibrate on longer clips, or use --slide."
            )
        if own.db > max(score.db + CHANCE_DB / 2, self._least_db) and not real.state:
            return (
                f"{complaints} Against the model in exact arithmetic it reaches {own.db:.1f} dB. So either "
                "onnxruntime's own rounding is the cause, to float32 or to a quantized model's integers, or it and "
                "edgegen read the model differently. Compare the outputs of `edgegen run` with your training code's."
            )
        culprits = blame(quantized, trial, own)
        return f"{complaints} {explanation(self._compilation, culprits, on_other_data=not self._is_calibration)}"

    def _about_variation(self) -> Iterator[str]:
        """The SQNR of an output that hardly changes is high, even if it is rounded to a constant."""
        if len(self.exact[0]) < SAMPLES_THAT_VARY or self._is_start:
            return
        for output, exact, ours in zip(self.outputs, self.exact, self.ours, strict=True):
            if output.sqnr_db is not None and (db := variation_db(exact, ours)) < POOR_VARIATION_DB:
                yield (
                    f"Output {quoted(output.name)} varies so little for its size that the differences between samples "
                    f"reach only {db:.1f} dB. Check that the samples are like real inputs. If the model adds an "
                    "offset at its end, cut that off with --output."
                )


def _borne_out(held_out: OutputAccuracy, measured: OutputAccuracy) -> OutputAccuracy:
    if held_out.sqnr_db is None or measured.sqnr_db is None:
        return min(held_out, measured, key=lambda each: each.agreement or 0)
    return (
        measured if measured.sqnr_db < max(held_out.sqnr_db - CHANCE_DB, min(held_out.sqnr_db, POOR_DB)) else held_out
    )


def data_warnings(model: Model, samples: Samples) -> list[str]:
    """What happens to the samples before the first layer sees them."""
    return [*samples.notes, *_beyond_range(model, samples.inputs)]


def _beyond_range(model: Model, inputs: Sequence[Array]) -> Iterator[str]:
    for (port, tensor), samples in zip(model.input_tensors, inputs, strict=True):
        ends = np.stack([samples.min(axis=0), samples.max(axis=0)])
        if port.split_range:
            ends = ends.clip(*port.split_range)
        integers, format = port.to_integers(ends, tensor.format), tensor.format
        kept = np.clip(integers, format.low, format.high)
        worst = np.argmax(excess := np.abs(integers - kept))
        if excess.flat[worst] > 1:  # missing the end of the range by one step, as 1.0 does, is only rounding
            yield (
                f"Input {quoted(port.name)} reaches {port.reordered(ends).flat[worst]:.4g} in the samples, "
                f"but saturates at {(kept * format.scale * port.gain + port.offset).flat[worst]:.4g}. "
                "Check that the samples, the calibration and --input-range are in the same units."
            )


def _some(model: Model, samples: Samples, check: Check | None) -> list[Array]:
    """The first ones, if they must be consecutive. Otherwise those of the check, or some from all over the data."""
    macs = sum(node.macs for node in model.graph.nodes)
    count = int(np.clip(MACS_TO_SPEND // max(macs, 1), 1, MOST_SAMPLES))
    if model.state:
        return [values[:count] for values in samples.inputs]
    numbers = np.unique(check.widener.trial.numbers) if check else np.arange(0)
    if len(numbers) < min(count, SAMPLES_THAT_VARY):
        numbers = np.arange(len(samples))
    return [values[numbers[:: max(1, len(numbers) // count)][:count]] for values in samples.inputs]
