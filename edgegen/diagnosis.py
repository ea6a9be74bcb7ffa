"""Puts into words why a model is inaccurate: where its error enters, and what the user can do about it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from edgegen.accuracy import OutputAccuracy, run_float, sqnr_db, variation_db
from edgegen.compiler import Compilation
from edgegen.errors import quoted, shell_word, some_of
from edgegen.frontend.ordering import label_of
from edgegen.frontend.remedies import is_worth_compiling
from edgegen.graph import Array, Node
from edgegen.graph.printer import operation_text
from edgegen.passes.spectra.bases import basis_of
from edgegen.primitives import Conv, Function, IntConv
from edgegen.primitives.fourier import has_fft
from edgegen.quantize import run_reference
from edgegen.search import Cause, Culprit, Score

POOR_DB, POOR_AGREEMENT = 30, 0.9
QUIET_DB = 60  # how far below the samples a model that normalises its level is tried
ALIKE_DB = 10
LARGE_MATRIX = 1 << 14  # weights
_HIDDEN = {
    "column": "the variation of one of its columns",
    "sample": "one of its smallest samples",
    "typical": "a typical sample",
}


def shortfall(output: OutputAccuracy, least_db: float) -> str | None:
    """One near tie would ruin the SQNR of a class's number, so an integer output goes by its agreement."""
    if output.sqnr_db is None and (output.agreement or 0) < POOR_AGREEMENT:
        return f"Output {quoted(output.name)} equals the float model's in only {output.agreement:.0%} of its values."
    if output.sqnr_db is not None and not output.sqnr_db >= least_db:
        return f"Output {quoted(output.name)} reaches only {output.sqnr_db:.1f} dB."
    return None


def shortfalls(outputs: Sequence[OutputAccuracy], score: Score, least_db: float) -> Iterator[str]:
    """At most one for each output: of its overall figure, or else of what that figure hides."""
    for index, output in enumerate(outputs):
        hidden = [(db, view) for view, db in score.by_view if view.output == index and view.axes and db < least_db]
        if overall := shortfall(output, least_db):
            yield overall
        elif hidden:
            db, view = min(hidden, key=lambda pair: pair[0])
            what = _HIDDEN[view.kind]
            own_db = db - view.allowance_db
            yield f"Output {quoted(output.name)} is accurate overall, but {what} reaches only {own_db:.1f} dB."


def explanation(compilation: Compilation, culprits: Sequence[Culprit], *, on_other_data: bool) -> str:
    if not culprits:
        return ""
    culprit, node = culprits[0], culprits[0].node
    if not node:
        place = f"the input {quoted(culprit.tensor.name)}"
    elif culprit.is_conversion:
        place = f"the tensor {quoted(culprit.tensor.name)}, as it is read by ONNX {some_of(node.origins)}"
    else:
        place = f"{operation_text(node)} (ONNX {some_of(node.origins)})"
    how = {
        Cause.SATURATION: "which saturates",
        Cause.ROUNDING: "whose steps are too coarse",
        Cause.APPROXIMATION: "which is computed too coarsely",
    }[culprit.cause]
    return f"The error enters mainly at {place}, {how}. {_remedy(compilation, culprit, on_other_data)}"


def _remedy(compilation: Compilation, culprit: Culprit, on_other_data: bool) -> str:
    node, options = culprit.node, compilation.options
    if compilation.chosen.is_cut_short:
        return "It needs wider formats than --weight-budget leaves room for. Raise the budget."
    if node and isinstance(node.op, IntConv) and node.op.has_byte_weights and culprit.cause is Cause.APPROXIMATION:
        return "It needs int16 weights: give --weight-budget in place of --weights int8, or a larger budget."
    if (
        not node
        and culprit.cause is Cause.SATURATION
        and culprit.tensor.name in options.ranges(compilation.program.model.inputs)
    ):
        return "Widen its --input-range, or check that the samples are in the same units."
    types = options.by_input("input_type", [port.name for port in compilation.interface.inputs])
    if not node and culprit.tensor.name in types:
        return f"Narrow its --input-range, or leave out --input-type {types[culprit.tensor.name]}."
    if compilation.calibration.guessed is not None:
        return "Give --calibration with real samples."
    if on_other_data:
        return "If these samples are like real inputs, add some of them to the calibration."
    if culprit.cause is Cause.SATURATION:
        return "New samples go far beyond the others there, so calibrate on more of them, with the largest among them."
    if not node:
        return "Its values span more decades than any format holds. Bring them closer together before the model."
    if (tensor := _tensor_before(compilation, node)) and is_worth_compiling(compilation.proto.graph, [tensor]):
        return (
            "No wider format helps. "
            f"End the graph before it with --output {shell_word(tensor)}, and do the rest in float."
        )
    return "No wider format helps, so this part of the model must be done in float."


def _tensor_before(compilation: Compilation, node: Node) -> str | None:
    """The name of an ONNX tensor that the node reads and that the graph computes."""
    graph = compilation.proto.graph
    computed = {tensor.name for each in compilation.as_quantized.float_model.graph.nodes for tensor in each.outputs}
    computed -= {each.name for each in graph.input}
    sources = (each for each in graph.node if label_of(each) in node.origins)
    return next((name for each in list(sources)[:1] for name in each.input if name in computed), None)


def about_quiet_inputs(compilation: Compilation, inputs: Sequence[Array], exact: Sequence[Array]) -> Iterator[str]:
    """A model that normalises its level invites inputs far quieter than any that calibration saw."""
    real, model = compilation.as_quantized.float_model, compilation.whole.model
    if model.state or not any(isinstance(node.op, Function) and node.op.steep for node in real.graph.walk()):
        return
    for index, port in enumerate(model.inputs):
        if port.dtype.kind != "f" or port.stored_as:
            continue
        # The louder half, since the others may be that quiet already.
        louder = np.argsort(np.abs(inputs[index]).reshape(len(inputs[index]), -1).max(axis=1))[
            len(inputs[index]) // 2 :
        ]
        quiet = [x[louder] * 10 ** (-QUIET_DB / 20) if at == index else x[louder] for at, x in enumerate(inputs)]
        wanted = run_float(real, quiet)
        varies = any((y != y[0]).any() for y in wanted)
        alike_db = min(db(y[louder], z) for y, z in zip(exact, wanted, strict=True) for db in (sqnr_db, variation_db))
        if varies and alike_db > ALIKE_DB and (db := min(map(sqnr_db, wanted, run_reference(model, quiet)))) < POOR_DB:
            yield (
                f"The model gives the same results whatever the level of {quoted(port.name)}, but {QUIET_DB} dB below "
                f"the samples the C reaches only {db:.1f} dB. If inputs can be that quiet, add some such samples to "
                "the calibration."
            )


def about_fourier_matrices(compilation: Compilation) -> Iterator[str]:
    """The large transforms whose length has no FFT."""
    operators = {label_of(node): node.op_type for node in compilation.proto.graph.node}
    for node in compilation.as_quantized.float_model.graph.walk():
        if not isinstance(op := node.op, Conv) or op.weights.size < LARGE_MATRIX:
            continue
        basis = basis_of(op.weights.reshape(op.filters, -1))
        if basis and not has_fft(basis.length):
            remedy = f"{next(filter(has_fft, count(basis.length))):,}"
        elif not basis and operators.get(node.origins[0]) in ("DFT", "STFT"):
            remedy = "400, 480 or 512"
        else:
            continue
        yield (
            f"The Fourier transform at ONNX {some_of(node.origins)} is a matrix of {op.weights.size:,} weights, since "
            f"its length has a prime factor above 5. A length such as {remedy} would be a small, quick FFT."
        )
