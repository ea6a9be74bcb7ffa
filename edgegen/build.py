"""A compiled model under a name, and all that is made from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from edgegen.codegen import header_text, source_text, vectors_text
from edgegen.comparison import Comparison
from edgegen.compiler import Compilation
from edgegen.data import Data, Samples, load_samples
from edgegen.graph import Array
from edgegen.packages import laid_out
from edgegen.progress import working
from edgegen.quantize import run_reference
from edgegen.runners import Runner, Sources, runner_for
from edgegen.summary import summarize


@dataclass(frozen=True)
class Build:
    compilation: Compilation
    name: str
    _runners: dict[str, Runner] = field(default_factory=dict, init=False)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.summary_with(None)

    def summary_with(self, comparison: Comparison | None) -> dict[str, Any]:
        return {"name": self.name, **summarize(self.compilation, comparison)}

    @cached_property
    def sources(self) -> Sources:
        program = self.compilation.program
        with working("Generating C"):
            return Sources(self.name, source_text(program, self.name), header_text(program, self.name), program.model)

    def files(self, directory: Path, package: str | None = None, vectors: Samples | None = None) -> dict[Path, str]:
        test = vectors_text(self.compilation.program, self.name, vectors.inputs) if vectors else None
        return laid_out(directory, package, self.name, self.sources.source, self.sources.header, test)

    def samples(self, data: Data | None) -> Samples:
        """Those of `data`, or else of the calibration."""
        if data is None:
            return self.compilation.samples
        return load_samples(data, self.compilation.program.model, self.compilation.options)

    def run(self, samples: Samples, on: str) -> dict[str, Array]:
        model, inputs = self.compilation.program.model, samples.inputs
        if on != "reference" and on not in self._runners:
            self._runners[on] = runner_for(on, self.sources)
        with working(f"Running on {on}"):
            results = run_reference(model, inputs) if on == "reference" else self._runners[on].run(inputs)
        return {port.name: y.reshape(-1, *port.sample_shape) for port, y in zip(model.outputs, results, strict=True)}
