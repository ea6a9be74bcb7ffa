"""The whole road, from an ONNX file to a planned integer program."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from edgegen.accuracy import run_float
from edgegen.codegen import Program, listing_text
from edgegen.data import Data, Samples, load_samples
from edgegen.flash import quantize_for_flash
from edgegen.frontend import Oracle, import_model, load_onnx
from edgegen.frontend.oracle import OracleUnavailable
from edgegen.graph import Array
from edgegen.graph.checker import check_graph
from edgegen.graph.printer import graph_text
from edgegen.kernels import target_named
from edgegen.kernels.scaled_pool import fuse_scales_into_pools
from edgegen.memory import check_plan, plan_memory
from edgegen.options import Options
from edgegen.passes import optimize
from edgegen.progress import working
from edgegen.quantize import Calibration, Quantized, adapt_inputs, declared_ranges, made_up_calibration

# Called with the name of a stage and the program's text after it.
StageListener = Callable[[str, str], None]


@dataclass(frozen=True)
class Compilation:
    program: Program
    quantized: Quantized
    options: Options
    calibration: Calibration
    samples: Samples  # those of `calibration`
    proto: onnx.ModelProto
    removed_channels: int
    narrowing_cost_db: float | None  # if `--weight-budget` narrowed any layer

    @cached_property
    def _oracle(self) -> Oracle:
        return Oracle(self.proto, self.program.model)

    def float_outputs(self, inputs: list[Array]) -> tuple[list[Array], str | None]:
        """onnxruntime's outputs; or else those of edgegen's own float graph, and why onnxruntime gave none."""
        try:
            return self._oracle.run(inputs), None
        except OracleUnavailable as reason:
            return run_float(self.quantized.float_model, inputs), str(reason)


def compile_model(
    source: Path | onnx.ModelProto, options: Options, data: Data | None = None, listener: StageListener | None = None
) -> Compilation:
    target, proto = target_named(options.target), load_onnx(source)
    imported = import_model(proto, options)
    model, ranges = imported.model, declared_ranges(imported.model, options)
    given = None if data is None else load_samples(data, model, options)
    check_graph(model.graph)
    if listener:
        listener("imported", graph_text(model.graph))
    adapt_inputs(model, options)
    optimize(model.graph)
    check_graph(model.graph)
    if listener:
        listener("optimized", graph_text(model.graph))
    with working("Calibrating"):
        calibration = Calibration(given.inputs, given.state) if given else made_up_calibration(model, ranges)
        shrunk = quantize_for_flash(model, calibration, ranges, options, target)
    quantized = shrunk.quantized
    fuse_scales_into_pools(quantized.model.graph)
    check_graph(quantized.model.graph)
    with working("Planning memory"):
        plan = plan_memory(quantized.model, target, options.ram)
        check_plan(quantized.model, plan)
    program = Program(quantized.model, plan, target, tuple(options.arguments()), _digest(proto, given, options))
    if listener:
        listener("program", listing_text(program))
    return Compilation(
        program,
        quantized,
        options,
        calibration,
        given or Samples(calibration.inputs),
        imported.proto,
        shrunk.removed_channels,
        shrunk.narrowing_cost_db,
    )


def _digest(proto: onnx.ModelProto, samples: Samples | None, options: Options) -> str:
    """Depends on the samples' values, and not on the kind of file that they came in."""
    digest = hashlib.sha256(proto.SerializeToString(deterministic=True))
    for array in [*samples.inputs, *samples.state] if samples else []:
        digest.update(np.ascontiguousarray(array, "<f4").data)
    digest.update(repr(options.arguments()).encode())
    return digest.hexdigest()[:32]
