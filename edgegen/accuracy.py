"""How close the integer model is to the float one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgegen.graph import Array, Model, Node, Port, Tensor
from edgegen.graph.interpreter import apply_clip, run_model
from edgegen.quantize import Quantized, run_reference
from edgegen.quantize.reference import saturate

EXACT_DB = 200.0  # stands for no error at all, which JSON could not hold as infinity


def sqnr_db(exact: Array, ours: Array) -> float:
    """Over the elements that are finite in `exact`."""
    finite = np.isfinite(exact)
    signal = exact[finite].astype(np.float64)
    noise = np.square(signal - ours[finite]).sum()
    with np.errstate(divide="ignore", over="ignore"):
        return (
            float(np.clip(10 * np.log10(np.square(signal).sum() / noise), -EXACT_DB, EXACT_DB)) if noise else EXACT_DB
        )


@dataclass(frozen=True)
class OutputAccuracy:
    """`agreement` is the share of equal values in an integer output, and else of equal top-1 classes, if any."""

    name: str
    sqnr_db: float | None
    agreement: float | None

    @staticmethod
    def of(port: Port, exact: Array, ours: Array) -> OutputAccuracy:
        if port.dtype.kind != "f":
            return OutputAccuracy(port.name, None, float((exact == ours).mean()))
        agreement = float((classes(port, exact) == classes(port, ours)).mean()) if is_scores(port) else None
        return OutputAccuracy(port.name, sqnr_db(exact, ours), agreement)


def is_scores(port: Port) -> bool:
    return port.dtype.kind == "f" and sum(size > 1 for size in port.shape) == 1


def classes(port: Port, values: Array) -> Array:
    rows = values.reshape(len(values), -1)
    return rows.argmax(axis=1) if is_scores(port) else rows[:, 0]


def output_accuracies(model: Model, exact: Sequence[Array], ours: Sequence[Array]) -> list[OutputAccuracy]:
    return [OutputAccuracy.of(*triple) for triple in zip(model.outputs, exact, ours, strict=True)]


def worst_sqnr_db(outputs: Sequence[OutputAccuracy]) -> float | None:
    return min((output.sqnr_db for output in outputs if output.sqnr_db is not None), default=None)


def run_float(model: Model, inputs: Sequence[Array]) -> list[Array]:
    return run_model(model, [port.to_graph(x) for port, x in zip(model.inputs, inputs, strict=True)])


def tensor_sqnrs(quantized: Quantized, inputs: Sequence[Array]) -> dict[Tensor, float]:
    """Each integer tensor against its float one, with all the error that has built up before it."""
    values: dict[Tensor, list[Array]] = defaultdict(list)

    def record(tensor: Tensor, value: Array, node: Node | None) -> Array:
        value = (saturate if tensor.quantized_as else apply_clip)(tensor, value, node)
        values[tensor].append(value * tensor.format.scale if tensor.quantized_as else value)
        return value

    model = quantized.float_model
    run_model(model, [port.to_graph(x) for port, x in zip(model.inputs, inputs, strict=True)], record)
    run_reference(quantized.model, inputs, record)
    pairs = ((integer, real) for integer, real in quantized.float_tensors.items() if values[real] and values[integer])
    return {integer: sqnr_db(np.concatenate(values[real]), np.concatenate(values[integer])) for integer, real in pairs}


def guilty_layer(quantized: Quantized, inputs: Sequence[Array], enough_db: float) -> Node | None:
    """The node across which the SQNR falls most, counting only what lies below `enough_db`."""
    sqnrs = {tensor: min(sqnr, enough_db) for tensor, sqnr in tensor_sqnrs(quantized, inputs).items()}
    produced = {tensor for node in quantized.model.graph.walk() for tensor in node.outputs}

    def fall(node: Node) -> float:
        before = min((sqnrs.get(x, enough_db) for x in node.inputs if x in produced), default=enough_db)
        return before - min(sqnrs.get(tensor, enough_db) for tensor in node.outputs)

    return max(quantized.model.graph.walk(), key=fall, default=None)
