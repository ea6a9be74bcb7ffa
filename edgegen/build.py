"""A compiled model under a name, and all that is made from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from edgegen.codegen import header_text, source_text, vectors_text
from edgegen.comparison import Comparison, data_warnings
from edgegen.compiler import Compilation
from edgegen.data import Data, Samples, load_samples
from edgegen.errors import printable
from edgegen.graph import Array
from edgegen.hops import calibration_by_hops
from edgegen.packages import laid_out
from edgegen.progress import working
from edgegen.quantize import run_reference
from edgegen.quantize.reference import real_outputs
from edgegen.runners import Runner, Sources, runner_for
from edgegen.runners.board import board_at, is_board
from edgegen.runners.board.firmware import firmware_files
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

    def summary_on(self, samples: Samples) -> dict[str, Any]:
        """With the accuracy on a few of `samples`, unless they end before a window is full or an output is due."""
        model = self.compilation.program.model
        if model.timing and len(samples) <= model.settling_runs:
            note = f"The data has only {len(samples):,} hops, so all outputs are from before the first valid one."
            return self.summary | {"warnings": [*self.summary["warnings"], *data_warnings(model, samples), note]}
        return self.summary_with(Comparison(self.compilation, samples, quick=True))

    @cached_property
    def sources(self) -> Sources:
        program = self.compilation.program
        with working("Generating C"):
            return Sources(self.name, source_text(program, self.name), header_text(program, self.name), program.model)

    def files(
        self, directory: Path, package: str | None = None, vectors: Samples | None = None, test_firmware: bool = False
    ) -> dict[Path, str]:
        program, name = self.compilation.program, self.name
        firmware = firmware_files(program, name) if test_firmware or package else {}
        tests = {f"{name}_test.c": vectors_text(program, name, vectors.inputs)} if vectors else {}
        return laid_out(directory, package, self.sources, tests | firmware if test_firmware else tests, firmware)

    def samples(self, data: Data | None) -> Samples:
        """Those of `data`, or else of the calibration, as the C takes them."""
        compilation, model = self.compilation, self.compilation.program.model
        if data is None:
            return calibration_by_hops(compilation) if model.timing else compilation.samples
        return load_samples(data, replace(model, state=compilation.interface.state), compilation.options)

    def run(self, samples: Samples, on: str, warn: Callable[[str], None]) -> dict[str, Array]:
        with working(f"Running on {printable(on)}"):
            results = self._results(samples.inputs, on, warn)
        ports = self.compilation.program.model.outputs
        return {port.name: y.reshape(-1, *port.sample_shape) for port, y in zip(ports, results, strict=True)}

    def _results(self, inputs: Sequence[Array], on: str, warn: Callable[[str], None]) -> list[Array]:
        model = self.compilation.program.model
        if on == "reference":
            return run_reference(model, inputs)
        if is_board(on):
            with board_at(on, self.sources, warn) as board:
                board.require_self_test()
                return real_outputs(model, board.run(inputs))
        if on not in self._runners:
            self._runners[on] = runner_for(on, self.sources)
        return self._runners[on].run(inputs)
