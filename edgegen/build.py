"""A compiled model under a name, and all that is made from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from edgegen.codegen import header_text, source_text
from edgegen.compiler import Compilation
from edgegen.data import Data, Samples, load_samples
from edgegen.graph import Array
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
        with working("Comparing with the float model"):
            return {"name": self.name, **summarize(self.compilation)}

    @cached_property
    def sources(self) -> Sources:
        program = self.compilation.program
        with working("Generating C"):
            return Sources(self.name, source_text(program, self.name), header_text(program, self.name), program.model)

    def files(self, directory: Path) -> dict[Path, str]:
        return {directory / f"{self.name}.c": self.sources.source, directory / f"{self.name}.h": self.sources.header}

    def samples(self, data: Data | None) -> Samples:
        """Those of `data`, or else of the calibration."""
        compilation = self.compilation
        return (
            compilation.samples if data is None else load_samples(data, compilation.program.model, compilation.options)
        )

    def run(self, data: Data, on: str) -> dict[str, Array]:
        model, inputs = self.compilation.program.model, self.samples(data).inputs
        if on != "reference" and on not in self._runners:
            self._runners[on] = runner_for(on, self.sources)
        with working(f"Running on {on}"):
            results = run_reference(model, inputs) if on == "reference" else self._runners[on].run(inputs)
        return {port.name: y.reshape(-1, *port.sample_shape) for port, y in zip(model.outputs, results, strict=True)}
