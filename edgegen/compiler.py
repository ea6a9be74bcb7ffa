"""The whole road, from a model's file to a planned integer program."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx

from edgegen.accuracy import run_float
from edgegen.codegen import Program, listing_text
from edgegen.data import Data, Samples, load_samples
from edgegen.frontend import Oracle, import_model, load_model
from edgegen.frontend.oracle import OracleUnavailable
from edgegen.graph import Array, Model, Tensor
from edgegen.graph.checker import check_graph
from edgegen.graph.printer import graph_text
from edgegen.integer_passes import optimize_integers
from edgegen.integer_passes.signals import with_time_marked
from edgegen.kernels import constant_bytes, lower_graph
from edgegen.memory import check_plan
from edgegen.options import Options
from edgegen.passes import optimize
from edgegen.passes.state import unpack_state
from edgegen.passes.trees.ties import with_ties_settled
from edgegen.primitives import Conv, IntConv
from edgegen.progress import working
from edgegen.quantize import (
    Calibrated,
    Calibration,
    Quantized,
    adapt_inputs,
    declared_ranges,
    made_up_calibration,
    quantize,
)
from edgegen.schedule import Planned, plan_fastest, plan_within
from edgegen.search import Chosen, Meters, choose_precision
from edgegen.targets import Target, target_named

# Called with the name of a stage and the program's text after it.
StageListener = Callable[[str, str], None]


@dataclass(frozen=True)
class Compilation:
    program: Program
    as_quantized: Quantized  # before the integer passes
    quantized: Quantized
    options: Options
    calibration: Calibration
    samples: Samples  # those of `calibration`
    proto: onnx.ModelProto
    interface: Model  # as it was imported, with the inputs, outputs and state of `proto`
    removed_channels: int
    chosen: Chosen

    @cached_property
    def _oracle(self) -> Oracle:
        return Oracle(self.proto, self.interface)

    @property
    def whole(self) -> Quantized:
        """`quantized`, but on whole windows or clips if that runs by hops."""
        if not (timing := self.quantized.model.timing):
            return self.quantized
        return replace(self.quantized, model=replace(self.as_quantized.model, graph=timing.whole))

    def float_outputs(self, inputs: list[Array]) -> tuple[list[Array], str | None]:
        """onnxruntime's outputs; or else those of edgegen's own float graph, and why onnxruntime gave none."""
        try:
            return self._oracle.run(inputs), None
        except OracleUnavailable as reason:
            return run_float(self.quantized.float_model, inputs), str(reason)


def compile_model(
    source: Path | onnx.ModelProto, options: Options, data: Data | None = None, listener: StageListener | None = None
) -> Compilation:
    target, loaded = target_named(options.target), load_model(source)
    imported = import_model(loaded, options)
    model = imported.model
    given = None if data is None else load_samples(data, model, options)
    check_graph(model.graph)
    if listener:
        listener("imported", graph_text(model.graph))
    unpacked = unpack_state(optimize(adapt_inputs(model, options)))
    model = with_time_marked(with_ties_settled(unpacked.model, given.inputs) if given else unpacked.model)
    if listener:
        listener("optimized", graph_text(model.graph))
    with working("Calibrating"):
        ranges = declared_ranges(model, options)
        if given:
            calibration = Calibration(given.inputs, unpacked.state_from(given.state))
        else:
            calibration = made_up_calibration(model, ranges)
        calibrated = Calibrated(model, calibration, ranges)
    chosen = choose_precision(calibrated, options, _flash_meters(target, options))
    as_quantized = quantize(calibrated, chosen.precision)
    with working("Planning memory"):
        quantized, planned = _planned(as_quantized, target, options.ram)
        check_plan(planned.model, planned.plan)
    program = Program(
        planned.model, planned.plan, target, tuple(options.arguments()), _digest(loaded.proto, given, options)
    )
    if listener:
        listener("program", listing_text(program))
    return Compilation(
        program,
        as_quantized,
        quantized,
        options,
        calibration,
        given or Samples(calibration.inputs),
        imported.proto,
        imported.model,
        _filter_count(as_quantized.model) - _filter_count(quantized.model),
        chosen,
    )


def _planned(quantized: Quantized, target: Target, budget: int | None) -> tuple[Quantized, Planned]:
    """The fastest plan that fits `budget`, and the rewritten model that it runs."""
    optimized = optimize_integers(quantized)
    planned = plan_fastest(optimized.model, target, budget)
    if optimized.model.timing and optimized.model.timing.repeated:
        lean = replace(quantized, model=replace(quantized.model, slides_lean=True))
        if (more_work := _work(leaner := optimize_integers(lean)) / _work(optimized)) > 1:
            other = plan_fastest(leaner.model, target, budget)
            # With no budget, keeping more steps must divide the work by as much as it multiplies the RAM.
            most = more_work * other.plan.ram_bytes if budget is None else max(budget, other.plan.ram_bytes)
            if planned.plan.ram_bytes > most:
                quantized, optimized, planned = lean, leaner, other
    if budget is not None and planned.plan.ram_bytes > budget:
        optimized = optimize_integers(quantized, save_ram=True)
        planned = plan_within(budget, optimized.model, target, planned.plan)
    return optimized, planned


def _work(quantized: Quantized) -> int:
    """The MACs of a run, and one more for each element that it computes."""
    return 1 + sum(node.macs + node.outputs[-1].size for node in quantized.model.graph.nodes if not node.is_view)


def _flash_meters(target: Target, options: Options) -> Meters:
    """The constants of `cortex-m` are the most that any of the microcontrollers' targets needs."""
    family = target_named("cortex-m")

    def fixed(quantized: Quantized) -> tuple[int, dict[Tensor, int]]:
        inputs = [replace(port, time=None) for port in quantized.model.inputs]  # so that hops change no bit either
        return _flash_bytes(replace(quantized, model=replace(quantized.model, inputs=inputs)), family)

    is_fixed = target is family and not (options.slide or options.stream)
    return Meters(fixed, fixed if is_fixed else partial(_flash_bytes, target=target))


def _flash_bytes(quantized: Quantized, target: Target) -> tuple[int, dict[Tensor, int]]:
    """In all, and for each convolution of the float model. One that is fused has its weights in its code."""
    optimized = optimize_integers(quantized)
    # Dead channels give layers new results, but the convolutions keep their order.
    before, after = (
        [node.output for node in each.float_model.graph.walk() if isinstance(node.op, Conv)]
        for each in (quantized, optimized)
    )
    layers, timing = lower_graph(optimized.model.graph, target), optimized.model.timing
    originals = timing.originals if timing else {}
    sizes = {
        optimized.float_tensors[originals.get(node.output, node.output)]: max(map(layer.weight_bytes, layer.kernels))
        for node, layer in layers.items()
        if isinstance(node.op, IntConv)
    }
    by_layer = {old: sizes.get(new, 0) for old, new in zip(before, after, strict=True)}
    return constant_bytes(optimized.model, list(layers.values()), target), by_layer


def _filter_count(model: Model) -> int:
    graph = model.timing.whole if model.timing else model.graph
    return sum(node.op.filters for node in graph.nodes if isinstance(node.op, IntConv))


def _digest(proto: onnx.ModelProto, samples: Samples | None, options: Options) -> str:
    """Depends on the samples' values, and not on the kind of file that they came in."""
    digest = hashlib.sha256(proto.SerializeToString(deterministic=True))
    for array in [*samples.inputs, *samples.state] if samples else []:
        digest.update(np.ascontiguousarray(array, "<f4").data)
    digest.update(repr(options.arguments()).encode())
    if options.features:
        digest.update(repr(options.features).encode())
    return digest.hexdigest()[:32]
