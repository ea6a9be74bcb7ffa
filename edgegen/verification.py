"""Checks the C against the integer reference, and the reference against onnxruntime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from edgegen.accuracy import classes, is_scores, output_accuracies, worst_sqnr_db
from edgegen.codegen import banner_hash
from edgegen.compiler import Compilation
from edgegen.data import Samples
from edgegen.errors import EdgegenError, listed, quoted
from edgegen.graph import Array, Model
from edgegen.quantize import Saturations, run_reference
from edgegen.runners import RunFailed, Sources, runner_for


def shipped_sources(folder: Path, name: str, model: Model) -> Sources:
    """NAME.c and NAME.h from `folder`, or the one generated pair that it holds."""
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
    compilation: Compilation, sources: Sources, samples: Samples, where: str, min_sqnr_db: float | None
) -> dict[str, Any]:
    """The keys that `verify --json` adds to the summary. `failures` is empty if all is well."""
    model, inputs, failures = compilation.program.model, list(samples.inputs), []
    if {banner_hash(sources.source), banner_hash(sources.header)} != {compilation.program.digest}:
        failures.append(
            f"{sources.name}.c and {sources.name}.h were built from another model, other data or other options."
        )
    reference = run_reference(model, inputs, saturations := Saturations())
    try:
        mismatches = (
            [] if where == "reference" else list(_mismatches(model, reference, runner_for(where, sources).run(inputs)))
        )
    except RunFailed as failure:
        mismatches = [str(failure)]
    exact, no_oracle = compilation.float_outputs(inputs)
    accuracies = output_accuracies(model, exact, reference)
    for output in accuracies:
        if min_sqnr_db is not None and output.sqnr_db is not None and not output.sqnr_db >= min_sqnr_db:
            failures.append(f"Output {quoted(output.name)} reaches {output.sqnr_db:.1f} dB, not {min_sqnr_db:g}.")
    return {
        "on": where,
        "samples": len(samples),
        "bit_exact": None if where == "reference" else not mismatches,
        "compared_with": "edgegen's float graph" if no_oracle else "onnxruntime",
        "sqnr_db": worst_sqnr_db(accuracies),
        "outputs": [asdict(output) for output in accuracies],
        "accuracy": _accuracy(model, reference, samples.labels),
        "float_accuracy": _accuracy(model, exact, samples.labels),
        "saturations": saturations.total(),
        "saturated_tensors": [{"name": tensor.name, "count": count} for tensor, count in (+saturations).most_common()],
        "failures": [*mismatches, *failures],
    }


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
