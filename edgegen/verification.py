"""Checks the C against the integer reference, and the reference against onnxruntime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from edgegen.accuracy import classes, is_scores, output_accuracies, worst_sqnr_db
from edgegen.analysis.divergence import Divergence, first_divergence
from edgegen.analysis.layer_errors import tensor_errors
from edgegen.analysis.text import format_text, layer_text
from edgegen.build import Build
from edgegen.codegen import banner_hash
from edgegen.data import Samples
from edgegen.errors import EdgegenError, listed, quoted
from edgegen.graph import Array, Model, Tensor
from edgegen.progress import working
from edgegen.quantize import Saturations, run_reference
from edgegen.runners import RunFailed, Sources, runner_for


def shipped_sources(folder: Path, name: str, model: Model) -> Sources:
    """NAME.c and NAME.h from `folder`, or the one generated pair that it holds. A package may keep them in src/."""
    if not any(folder.glob("*.h")) and (folder / "src").is_dir():
        folder /= "src"
    texts = {path.stem: _read(path) for path in sorted(folder.glob("*.h")) if path.with_suffix(".c").is_file()}
    generated = [stem for stem, header in texts.items() if banner_hash(header)]
    if name not in texts and len(generated) != 1:
        found = f"It holds {listed(generated)}: choose one with --name." if generated else "Run `edgegen build` first."
        raise EdgegenError(f"{quoted(folder)} has no {name}.c and {name}.h. {found}")
    name = name if name in texts else generated[0]
    return Sources(name, _read(folder / f"{name}.c"), texts[name], model)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise EdgegenError(f"Cannot read {quoted(path)}: {error.strerror}.") from error


def verify(
    build: Build, sources: Sources, samples: Samples, where: str, min_sqnr_db: float | None, by_layer: bool = False
) -> dict[str, Any]:
    """The summary, with the accuracy on `samples`. `failures` is empty if all is well."""
    compilation, failures = build.compilation, []
    model, inputs = compilation.program.model, list(samples.inputs)
    if stale := {banner_hash(sources.source), banner_hash(sources.header)} != {compilation.program.digest}:
        failures.append(
            f"{sources.name}.c and {sources.name}.h were built from another model, other data or other options."
        )
    with working("Running the reference"):
        reference = run_reference(model, inputs, saturations := Saturations())
    mismatches: list[str] = []
    divergence = None
    try:
        if where != "reference":
            mismatches += _mismatches(model, reference, runner_for(where, sources).run(inputs))
        if where != "reference" and by_layer and not stale:  # another build's layers lie elsewhere in the arena
            divergence = first_divergence(compilation.program.plan, sources, inputs, where)
    except RunFailed as failure:
        mismatches.append(str(failure))
    if divergence:
        mismatches.append(_diverges(divergence, build.summary["layers"][divergence.layer]))
    exact, no_oracle = compilation.float_outputs(inputs)
    accuracies = output_accuracies(model, exact, reference)
    for output in accuracies:
        if min_sqnr_db is not None and output.sqnr_db is not None and not output.sqnr_db >= min_sqnr_db:
            failures.append(f"Output {quoted(output.name)} reaches {output.sqnr_db:.1f} dB, not {min_sqnr_db:g}.")
    result = build.summary_with(samples) | {
        "on": where,
        "samples": len(samples),
        "bit_exact": None if where == "reference" else not mismatches,
        "compared_with": "edgegen's float graph" if no_oracle else "onnxruntime",
        "sqnr_db": worst_sqnr_db(accuracies),
        "outputs": [port | asdict(each) for port, each in zip(build.summary["outputs"], accuracies, strict=True)],
        "accuracy": _accuracy(model, reference, samples.labels),
        "float_accuracy": _accuracy(model, exact, samples.labels),
        "saturations": saturations.total(),
        "saturated_tensors": [{"name": tensor.name, "count": count} for tensor, count in (+saturations).most_common()],
        "failures": [*mismatches, *failures],
    }
    if by_layer:
        result |= _by_layer(build, inputs) | {"first_difference": divergence and asdict(divergence)}
    return result


def _by_layer(build: Build, inputs: Sequence[Array]) -> dict[str, Any]:
    program = build.compilation.program
    with working("Comparing each layer with float"):
        errors = tensor_errors(build.compilation.quantized, inputs)

    def measured(entry: dict[str, Any], tensor: Tensor) -> dict[str, Any]:
        error = errors[tensor]
        return entry | {
            "format": format_text(tensor.format),
            "range_used": error.range_used,
            "saturations": error.saturations,
            "own_sqnr_db": error.own and error.own.sqnr_db,
            "sqnr_db": error.accumulated and error.accumulated.sqnr_db,
        }

    layers = list(map(measured, build.summary["layers"], (lowered.layer.result for lowered in program.plan.layers)))
    compared = (layer for layer in layers if layer["own_sqnr_db"] is not None)
    worst = min(compared, key=lambda layer: layer["own_sqnr_db"], default={"index": None})
    ports = list(map(measured, build.summary["inputs"], program.model.graph.inputs))
    return {"inputs": ports, "layers": layers, "worst_layer": worst["index"]}


def _diverges(divergence: Divergence, layer: dict[str, Any]) -> str:
    trip = f", trip {divergence.trip} of its loop" if divergence.trip else ""
    return (
        f"The first to differ is {layer_text(layer)}: in sample {divergence.sample}{trip}, its element "
        f"{divergence.element} is {divergence.got} in the C and {divergence.expected} in the reference."
    )


def _mismatches(model: Model, reference: Sequence[Array], results: Sequence[Array]) -> Iterator[str]:
    for port, expected, got in zip(model.outputs, reference, results, strict=True):
        if (wrong := np.argwhere((expected != got).reshape(len(got), -1))).size:
            sample, element = wrong[0]
            yield (
                f"The C differs from the reference in {len(wrong):,} of {got.size:,} values of {quoted(port.name)}, "
                f"first in sample {sample} at element {element}."
            )


def _accuracy(model: Model, outputs: Sequence[Array], labels: Array | None) -> float | None:
    """Top-1 accuracy by the first output that can hold these labels, if there is one."""
    if labels is None or labels.dtype.kind not in "biuf" or labels.shape[:1] != (len(outputs[0]),):
        return None
    rows = labels.reshape(len(labels), -1)
    wanted = rows[:, 0] if rows.shape[1] == 1 else rows.argmax(axis=1)
    for port, values in zip(model.outputs, outputs, strict=True):
        size = values[0].size
        # A wide output beside two labels is a reconstruction, not a score for each class.
        plausible = wanted.max() < size and (wanted.max() > 1 or size <= 16)
        if (is_scores(port) and plausible) or (port.dtype.kind != "f" and size == 1):
            return float((classes(port, values) == wanted).mean())
    return None
