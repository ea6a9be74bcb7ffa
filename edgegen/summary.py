"""What a build costs and how good it is, as the object that `--json` prints."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from edgegen.accuracy import OutputAccuracy, output_accuracies, worst_sqnr_db
from edgegen.analysis.layer_errors import guilty_layer
from edgegen.analysis.timeline import trips_by_node
from edgegen.codegen import Program
from edgegen.compiler import Compilation
from edgegen.errors import listed, printable, quoted
from edgegen.frontend import state_suggestions
from edgegen.graph import Array, Node, Port, Tensor
from edgegen.graph.printer import operation_text
from edgegen.memory.lifetimes import arena_bytes_by_layer
from edgegen.primitives import IntConv
from edgegen.quantize import run_reference

POOR_DB = 30
POOR_AGREEMENT = 0.9
MOST_SAMPLES, MACS_TO_SPEND = 32, 1 << 28


def summarize(compilation: Compilation) -> dict[str, Any]:
    """Runs the integer reference against onnxruntime on some samples, so that no wrong model goes unnoticed."""
    program, model = compilation.program, compilation.program.model
    macs = sum(node.macs for node in model.graph.nodes)
    inputs = _some_samples(compilation, int(np.clip(MACS_TO_SPEND // max(macs, 1), 1, MOST_SAMPLES)))
    exact, no_oracle = compilation.float_outputs(inputs)
    accuracies = output_accuracies(model, exact, run_reference(model, inputs))
    warnings = [*compilation.samples.notes, *_about_calibration(compilation)]
    warnings += _about_accuracy(compilation, inputs, accuracies)
    if not all(np.isfinite(values).all() for values in exact):
        warnings.append("The float model gives NaN or infinity on some samples. There the C gives finite numbers.")
    if no_oracle:
        warnings.append(
            f"onnxruntime cannot run this model, so the SQNR is against edgegen's own float graph: "
            f"{printable(no_oracle)}"
        )
    return {
        "target": program.target.name,
        "hash": program.digest,
        "arena_bytes": program.plan.arena_bytes,
        "arena_floor_bytes": program.plan.floor_bytes,
        "state_bytes": program.plan.state_bytes,
        "weight_bytes": program.weight_bytes,
        "macs": macs,
        "parameters": sum(_parameters(lowered.layer.node) for lowered in program.plan.layers),
        "removed_channels": compilation.removed_channels,
        "narrowing_cost_db": compilation.narrowing_cost_db,
        "calibration_samples": len(compilation.samples) * (compilation.calibration.guessed is None),
        "sqnr_db": worst_sqnr_db(accuracies),
        "inputs": [_port(*pair) for pair in model.input_tensors],
        "outputs": [_port(*pair) | asdict(each) for pair, each in zip(model.output_tensors, accuracies, strict=True)],
        "layers": list(_layers(program)),
        "state_suggestions": state_suggestions(model),
        "warnings": warnings,
    }


def _some_samples(compilation: Compilation, count: int) -> list[Array]:
    """Spread over the data, unless they must be consecutive."""
    step = 1 if compilation.program.model.state else max(1, len(compilation.samples) // count)
    return [samples[::step][:count] for samples in compilation.samples.inputs]


def _port(port: Port, tensor: Tensor) -> dict[str, Any]:
    low, high = (end * port.gain + port.offset for end in tensor.format.real_range)
    return {
        "name": port.name,
        "shape": list(tensor.shape),
        "type": tensor.format.dtype,
        "range": [float(low.min()), float(high.max())],
    }


def _layers(program: Program) -> Iterator[dict[str, Any]]:
    trips, in_use = trips_by_node(program.model.graph), arena_bytes_by_layer(program.plan)
    for lowered in program.plan.layers:
        node = lowered.layer.node
        yield {
            "index": lowered.index,
            "type": node.op.name,
            "operation": operation_text(node),
            "onnx_names": list(node.origins),
            "output_shape": list(node.output.shape),
            "macs": node.macs * trips[node],
            "parameters": _parameters(node),
            "weight_bytes": max(map(lowered.weight_bytes, lowered.kernels)),
            "weight_type": _weight_type(node),
            "output_bytes": node.output.bytes,
            "scratch_bytes": lowered.scratch_bytes,
            "arena_bytes": in_use[lowered.index],
        }


def _weight_type(node: Node) -> str | None:
    if not isinstance(node.op, IntConv):
        return None
    return "int8" if node.op.has_byte_weights else "int16"


def _parameters(node: Node) -> int:
    """Weights, biases and constant operands; not the shifts and tables that the compiler adds."""
    own = node.op.weights.size + node.op.bias.size if isinstance(node.op, IntConv) else 0
    return own + sum(tensor.value.size for tensor in node.inputs if tensor.value is not None)


def _about_calibration(compilation: Compilation) -> Iterator[str]:
    if (guessed := compilation.calibration.guessed) is None:
        return
    ranges = "".join(
        f" Input {quoted(name)} is taken to span about {low:.3g}:{high:.3g}." for name, (low, high) in guessed.items()
    )
    remedy = "--calibration with real samples" + ", or at least --input-range" * bool(guessed)
    yield (
        "With no calibration data the ranges are a guess, and the SQNR is on made-up samples."
        f"{ranges} To do better, give {remedy}."
    )


def _about_accuracy(compilation: Compilation, inputs: list[Array], outputs: Sequence[OutputAccuracy]) -> Iterator[str]:
    poor = {}
    for output in outputs:
        if output.sqnr_db is not None and output.sqnr_db < POOR_DB:
            poor[output.name] = f"reaches only {output.sqnr_db:.1f} dB"
        elif output.sqnr_db is None and (output.agreement or 0) < POOR_AGREEMENT:
            poor[output.name] = f"equals the float model's in only {output.agreement:.0%} of its values"
    if poor:
        node = guilty_layer(compilation.quantized, inputs, enough_db=2 * POOR_DB)
        culprit = f" Most is lost in {operation_text(node)} (ONNX {listed(node.origins)})." if node else ""
        complaints = " ".join(f"Output {quoted(name)} {complaint}." for name, complaint in poor.items())
        remedy = "Check that the samples are like real inputs, or end the graph earlier with --output."
        yield f"{complaints}{culprit} {remedy}"
