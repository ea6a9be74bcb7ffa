"""Runs the integer reference beside the float model, and warns of all that would make its results wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from edgegen.accuracy import OutputAccuracy, output_accuracies, variation_db
from edgegen.compiler import Compilation
from edgegen.data import Samples
from edgegen.errors import listed, printable, quoted
from edgegen.graph import Array, Model
from edgegen.graph.printer import operation_text
from edgegen.primitives import IntConv
from edgegen.progress import working
from edgegen.quantize import Saturations, run_reference
from edgegen.quantize.layer_errors import guilty_layer
from edgegen.quantize.reference import saturate

POOR_DB, POOR_VARIATION_DB = 30, 20
POOR_AGREEMENT = 0.9
MOST_SAMPLES, MACS_TO_SPEND = 32, 1 << 28
SAMPLES_THAT_VARY = 8  # fewer may well be alike


class Comparison:
    """On all of `samples`, or with `quick` on a few of them and with no count of saturations."""

    def __init__(self, compilation: Compilation, samples: Samples, *, quick: bool = False) -> None:
        self._compilation, self._samples, self._model = compilation, samples, compilation.program.model
        self.inputs = _some(self._model, samples) if quick else list(samples.inputs)
        self.saturations = Saturations()
        self.is_made_up = samples is compilation.samples and compilation.calibration.guessed is not None
        with working("Comparing with the float model"):
            self.exact, self.no_oracle = compilation.float_outputs(self.inputs)
            self.ours = run_reference(self._model, self.inputs, saturate if quick else self.saturations)
        self.outputs = output_accuracies(self._model, self.exact, self.ours)

    def warnings(self) -> Iterator[str]:
        yield from data_warnings(self._model, self._samples)
        yield from self._about_accuracy()
        yield from self._about_variation()
        if not all(np.isfinite(values).all() for values in self.exact):
            yield "The float model gives NaN or infinity on some samples. There the C gives finite numbers."
        if self.no_oracle:
            yield (
                "onnxruntime cannot run this model, so the SQNR is against edgegen's own float graph: "
                f"{printable(self.no_oracle)}"
            )

    def _about_accuracy(self) -> Iterator[str]:
        if not (complaints := list(filter(None, (shortfall(output, POOR_DB) for output in self.outputs)))):
            return
        node = guilty_layer(self._compilation.quantized, self.inputs, enough_db=2 * POOR_DB)
        culprit = f" Most is lost in {operation_text(node)} (ONNX {listed(node.origins)})." if node else ""
        remedy = "Check that the calibration samples are like real inputs, or end the graph earlier with --output."
        if node and isinstance(node.op, IntConv) and node.op.has_byte_weights:
            remedy = "It needs int16 weights: give --weight-budget in place of --weights int8, or a larger budget."
        yield f"{' '.join(complaints)}{culprit} {remedy}"

    def _about_variation(self) -> Iterator[str]:
        """The SQNR of an output that lies far from zero is high, even if it is rounded to a constant."""
        if self.is_made_up or len(self.inputs[0]) < SAMPLES_THAT_VARY:
            return
        for output, exact, ours in zip(self.outputs, self.exact, self.ours, strict=True):
            if (output.sqnr_db or 0) >= POOR_DB and (db := variation_db(exact, ours)) < POOR_VARIATION_DB:
                yield (
                    f"Output {quoted(output.name)} varies so little for its size that the differences between samples "
                    f"reach only {db:.1f} dB. Check that the samples are like real inputs. If the model adds an "
                    "offset at its end, cut that off with --output."
                )


def shortfall(output: OutputAccuracy, least_db: float) -> str | None:
    """One near tie would ruin the SQNR of a class's number, so an integer output goes by its agreement."""
    if output.sqnr_db is None and (output.agreement or 0) < POOR_AGREEMENT:
        return f"Output {quoted(output.name)} equals the float model's in only {output.agreement:.0%} of its values."
    if output.sqnr_db is not None and not output.sqnr_db >= least_db:
        return f"Output {quoted(output.name)} reaches only {output.sqnr_db:.1f} dB."
    return None


def data_warnings(model: Model, samples: Samples) -> list[str]:
    """What happens to the samples before the first layer sees them."""
    return [*samples.notes, *_beyond_range(model, samples.inputs)]


def _beyond_range(model: Model, inputs: Sequence[Array]) -> Iterator[str]:
    for (port, tensor), samples in zip(model.input_tensors, inputs, strict=True):
        ends = np.stack([samples.min(axis=0), samples.max(axis=0)])
        integers, format = port.to_integers(ends, tensor.format), tensor.format
        kept = np.clip(integers, format.low, format.high)
        worst = np.argmax(excess := np.abs(integers - kept))
        if excess.flat[worst] > 1:  # missing the end of the range by one step, as 1.0 does, is only rounding
            yield (
                f"Input {quoted(port.name)} reaches {port.reordered(ends).flat[worst]:.4g} in the samples, "
                f"but saturates at {(kept * format.scale * port.gain + port.offset).flat[worst]:.4g}. "
                "Check that the samples, the calibration and --input-range are in the same units."
            )


def _some(model: Model, samples: Samples) -> list[Array]:
    """Spread over the data, unless they must be consecutive."""
    macs = sum(node.macs for node in model.graph.nodes)
    count = int(np.clip(MACS_TO_SPEND // max(macs, 1), 1, MOST_SAMPLES))
    step = 1 if model.state else max(1, len(samples) // count)
    return [values[::step][:count] for values in samples.inputs]
