"""The Python interface."""

from __future__ import annotations

import re
import warnings
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import onnx

from edgegen.codegen import c_name, header_text, source_text
from edgegen.compiler import Compilation, compile_model
from edgegen.data import Data, load_samples
from edgegen.errors import EdgegenError, quoted
from edgegen.files import write_files
from edgegen.graph import Array
from edgegen.options import Options
from edgegen.quantize import run_reference
from edgegen.runners import Runner, Sources, runner_for
from edgegen.summary import summarize

# A model's header would hide the standard one of the same name.
_STANDARD_HEADERS = {"limits", "math", "stddef", "stdint", "stdio", "stdlib", "string", "time"}


def compile(
    model: str | PathLike[str] | onnx.ModelProto,
    *,
    calibration: Data | None = None,
    name: str | None = None,
    **options: Any,
) -> Network:
    """Compiles `model`. The keywords are the command line's options; a refusal raises EdgegenError."""
    source = model if isinstance(model, onnx.ModelProto) else Path(model)
    name = checked_name(name, source)
    network = Network(compile_model(source, Options.parse(**options), calibration), name)
    for warning in network.summary["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return network


def checked_name(name: str | None, source: Path | onnx.ModelProto) -> str:
    """The prefix of the C's names: the one given, or else one made from the file's."""
    if name is None:
        name = c_name(source.stem if isinstance(source, Path) else "model")
        return f"model_{name}" if name.lower() in _STANDARD_HEADERS else name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name.lower() in _STANDARD_HEADERS:
        raise EdgegenError(
            f"{quoted(name)} cannot name C files and functions. Try --name {checked_name(None, Path(c_name(name)))}."
        )
    return name


class Network:
    """A compiled model. Get one from `edgegen.compile`."""

    def __init__(self, compilation: Compilation, name: str) -> None:
        self.name = name
        self._compilation = compilation
        self._runners: dict[str, Runner] = {}

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `edgegen build --json` prints."""
        return {"name": self.name, **summarize(self._compilation)}

    def write(self, directory: str | PathLike[str] = "build") -> list[Path]:
        """Writes NAME.c and NAME.h, both or neither, and gives their paths."""
        files = self._files(Path(directory))
        write_files(files)
        return list(files)

    def run(self, data: Data, on: str = "reference") -> dict[str, Array]:
        """Real outputs by ONNX name, samples first. `on` is "reference", "host" or a core such as "cortex-m4"."""
        model = self._compilation.program.model
        inputs = load_samples(data, model, self._compilation.options).inputs
        if on != "reference" and on not in self._runners:
            self._runners[on] = runner_for(on, self._sources)
        results = run_reference(model, inputs) if on == "reference" else self._runners[on].run(inputs)
        return {port.name: y.reshape(-1, *port.sample_shape) for port, y in zip(model.outputs, results, strict=True)}

    @cached_property
    def _sources(self) -> Sources:
        program = self._compilation.program
        return Sources(self.name, source_text(program, self.name), header_text(program, self.name), program.model)

    def _files(self, directory: Path) -> dict[Path, str]:
        return {directory / f"{self.name}.c": self._sources.source, directory / f"{self.name}.h": self._sources.header}
