"""What a build costs and how good it is, as the object that `--json` prints."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from edgegen.accuracy import worst_sqnr_db
from edgegen.codegen import Program
from edgegen.comparison import Comparison
from edgegen.compiler import Compilation
from edgegen.diagnosis import about_fourier_matrices
from edgegen.errors import quoted
from edgegen.foresight import about_calibration
from edgegen.frontend import state_suggestions
from edgegen.graph import Graph, Model, Node, Port, Tensor
from edgegen.graph.arrays import shape_text
from edgegen.graph.printer import operation_text
from edgegen.memory.lifetimes import arena_bytes_by_layer
from edgegen.memory.timeline import trips_by_node
from edgegen.primitives import Choice, Fused, IntConv, IntTrees
from edgegen.primitives.movement import Movement


def summarize(compilation: Compilation, comparison: Comparison | None = None) -> dict[str, Any]:
    """The accuracy is that of `comparison`, or else on some calibration samples: no wrong model goes unnoticed."""
    program, model = compilation.program, compilation.program.model
    comparison = comparison or Comparison(compilation, compilation.samples, quick=True)
    warnings = [
        *compilation.samples.notes,
        *_about_ranges(compilation, comparison.is_made_up),
        *_about_layouts(compilation.whole.model),
        *about_fourier_matrices(compilation),
    ]
    warnings += [*(model.timing.warnings if model.timing else ()), *comparison.warnings()]
    outputs = zip(model.output_tensors, comparison.outputs, strict=True)
    return {
        "target": program.target.name,
        "hash": program.digest,
        "arena_bytes": program.plan.arena_bytes,
        "arena_floor_bytes": program.plan.floor_bytes,
        "state_bytes": program.plan.state_bytes,
        "stack_bound_bytes": program.stack_bound,
        "signal": _signal(compilation),
        "weight_bytes": program.weight_bytes,
        "macs": sum(node.macs for node in model.graph.nodes),
        "parameters": sum(_parameters(lowered.layer.node) for lowered in program.plan.layers),
        "removed_channels": compilation.removed_channels,
        "narrowing_cost_db": compilation.chosen.narrowing_cost_db,
        "widened": _widened(compilation),
        "held_out_samples": comparison.held_out_samples,
        "calibration_samples": len(compilation.samples) if compilation.calibration.guessed is None else 0,
        "sqnr_db": worst_sqnr_db(comparison.outputs),
        "inputs": [_port(*pair) for pair in model.input_tensors],
        "outputs": [_port(*pair) | asdict(each) for pair, each in outputs],
        "layers": list(_layers(program)),
        "state_suggestions": state_suggestions(compilation.as_quantized.model),
        "warnings": list(dict.fromkeys(warnings)),
    }


def _widened(compilation: Compilation) -> dict[str, Any] | None:
    chosen, real = compilation.chosen, compilation.as_quantized.float_model
    origins = {tensor: node.origins for node in real.graph.walk() for tensor in node.outputs}
    # A reshape or a copy that takes an int32 along is no choice of its own.
    follows = {n.output for n in real.graph.walk() if isinstance(n.op, Movement)}
    choices = [
        {"choice": str(choice.name).lower(), "onnx_names": list(origins.get(tensor, [tensor.name]))}
        for tensor, made in chosen.precision.choices.items()
        for choice in Choice
        if choice & made & ~Choice.BYTE_WEIGHTS and not (choice is Choice.WIDE_RESULT and tensor in follows)
    ]
    if not choices:
        return None
    return {
        "choices": choices,
        "plain_sqnr_db": chosen.plain_db,
        "cycles_ratio": chosen.widened_price.cycles / max(chosen.plain_price.cycles, 1),
        "added_bytes": chosen.widened_price.bytes - chosen.plain_price.bytes,
    }


def _signal(compilation: Compilation) -> dict[str, Any] | None:
    model = compilation.program.model
    if not model.timing:
        return None
    return {
        "kind": "stream" if model.is_stream else "slide",
        "warm_up_runs": model.timing.warm_up_runs,
        "whole_macs": sum(node.macs for node in model.timing.whole.nodes),
    }


def _port(port: Port, tensor: Tensor) -> dict[str, Any]:
    low, high = (end * port.gain + port.offset for end in tensor.format.real_range)
    return {
        "name": port.name,
        "shape": list(tensor.shape),
        "type": tensor.format.dtype,
        "range": [float(low.min()), float(high.max())],
        "class_names": list(port.class_names),
        "time": asdict(port.time) if port.time else None,
    }


def _layers(program: Program) -> Iterator[dict[str, Any]]:
    trips, in_use = trips_by_node(program.model.graph), arena_bytes_by_layer(program.plan)
    repeated = program.model.timing.repeated if program.model.timing else {}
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
            "staging_bytes": lowered.layer.staging_bytes,
            "arena_bytes": in_use[lowered.index],
            "computed_again": repeated.get(node.output),
        }


def _weight_type(node: Node) -> str | None:
    if not isinstance(node.op, IntConv):
        return None
    return node.op.weights.dtype.name


def _parameters(node: Node) -> int:
    """Weights, biases, thresholds, leaves and constant operands; not the tables that the compiler adds."""
    if isinstance(node.op, Fused):
        return sum(map(_parameters, node.op.body.nodes))
    if isinstance(node.op, IntTrees):
        return node.op.thresholds.size + node.op.leaves.size
    own = node.op.weights.size + node.op.bias.size if isinstance(node.op, IntConv) else 0
    return own + sum(tensor.value.size for tensor in node.inputs if tensor.value is not None)


def _about_ranges(compilation: Compilation, is_made_up: bool) -> Iterator[str]:
    ports = compilation.program.model.inputs
    declared = compilation.options.ranges(ports)
    for port, samples in zip(ports, compilation.samples.inputs, strict=True):
        if port.name not in declared:
            if port.dtype.kind == "f" and not samples.any():
                yield (
                    f"Input {quoted(port.name)} is zero in all calibration samples, so its range is a guess. "
                    "Give real samples, or --state if an output feeds it."
                )
        elif port.stored_as == port.dtype.name and np.max(declared[port.name][1]) < (top := np.iinfo(port.dtype).max):
            yield (
                f"Input {quoted(port.name)} is {port.dtype} in the model itself, so --input-range does not rescale it: "
                f"it says that no value lies outside that range. Leave it out if the values go up to {top}."
            )
    yield from about_calibration(compilation)
    if (guessed := compilation.calibration.guessed) is not None and not compilation.interface.states_ranges:
        ranges = "".join(
            f" Input {quoted(name)} is taken to span about {low:.3g}:{high:.3g}."
            for name, (low, high) in guessed.items()
        )
        remedy = "--calibration with real samples" + (", or at least --input-range" if guessed else "")
        caveat = ", and the SQNR is on made-up samples" if is_made_up else ""
        yield (f"With no calibration data the ranges are a guess{caveat}.{ranges} To do better, give {remedy}.")


def _about_layouts(model: Model) -> Iterator[str]:
    """No comparison shows this mistake: the C is right, but for an order of elements that no camera gives."""
    for port, tensor in model.input_tensors:
        if port.order and port.shape[1] != port.shape[-1] == _channels_read(model.graph, tensor):
            yield (
                f"Input {quoted(port.name)} {shape_text(port.shape)} seems to have its channels last already, but "
                f"--input-layout has turned it into {shape_text(tensor.shape)}. If so, leave that option out."
            )


def _channels_read(graph: Graph, tensor: Tensor) -> int | None:
    """By the first convolution that depends on `tensor`."""
    reached = {tensor}
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            if isinstance(node.op, IntConv):
                return node.inputs[0].shape[-1]
            reached.update(node.outputs)
    return None
