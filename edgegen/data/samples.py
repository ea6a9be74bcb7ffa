"""Matches arrays with a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edgegen.data.archives import read_numpy
from edgegen.errors import EdgegenError, bullets, listed, quoted
from edgegen.graph import Array, Model, Port
from edgegen.graph.arrays import shape_text
from edgegen.options import Options

Data = str | PathLike[str] | Mapping[str, ArrayLike] | ArrayLike


@dataclass(frozen=True)
class Samples:
    """Real values of shape [samples, *the input's shape]."""

    inputs: Sequence[Array]
    state: Sequence[Array] = ()  # the state at each sample, if the data has all of it
    labels: Array | None = None

    def __len__(self) -> int:
        return len(self.inputs[0])


def load_samples(data: Data, model: Model, options: Options) -> Samples:
    where = quoted(data) if isinstance(data, str | PathLike) else "The data"
    content = read_numpy(Path(data)) if isinstance(data, str | PathLike) else data
    arrays = _by_name(content, model, where)
    state = [port for _, port in model.state] if all(port.name in arrays for _, port in model.state) else []
    found, problems = [], []
    for port in [*model.inputs, *state]:
        try:
            found.append(_fitted(arrays, port))
        except ValueError as problem:
            problems.append(f"input {quoted(port.name)}: {problem}.")
    if len(counts := {len(samples) for samples in found}) > 1:
        problems.append(f"its arrays hold different numbers of samples, {sorted(counts)}. Give each input as many.")
    if problems:
        raise EdgegenError(bullets(f"{where} does not fit the model:", problems))
    is_label = "labels" in arrays and all(port.name != "labels" for port in model.inputs)
    return Samples(
        found[: len(model.inputs)], found[len(model.inputs) :], np.asarray(arrays["labels"]) if is_label else None
    )


def _by_name(content: Mapping[str, ArrayLike] | ArrayLike, model: Model, where: str) -> Mapping[str, ArrayLike]:
    names = [port.name for port in model.inputs]
    if isinstance(content, Mapping):
        others = [key for key in content if key != "labels"]
        unnamed = len(names) == len(others) == 1 and others[0] == "arr_0"
        return {**content, names[0]: content["arr_0"]} if unnamed else content
    if len(names) > 1:
        raise EdgegenError(
            f"{where} is one array, but the model has the inputs {listed(names)}. Give one by each name."
        )
    return {names[0]: content}


def _fitted(arrays: Mapping[str, ArrayLike], port: Port) -> Array:
    if port.name not in arrays:
        raise ValueError(f"there is no array of that name, only {listed(arrays)}")
    array = np.asarray(arrays[port.name])
    if array.dtype.kind not in "biuf":
        raise ValueError(f"its array holds {array.dtype}, not real numbers")
    if array.shape != port.sample_shape and (not array.ndim or array.shape[1:] not in (port.sample_shape, port.shape)):
        wanted = shape_text(("samples", *port.sample_shape))
        raise ValueError(f"its array has the shape {shape_text(array.shape)}, but {wanted} is needed")
    if not array.size:
        raise ValueError("its array is empty. Give at least one sample")
    samples = array.reshape(-1, *port.shape)
    if (
        bad := np.flatnonzero(~(np.abs(samples) <= np.finfo(np.float32).max).reshape(len(samples), -1).all(axis=1))
    ).size:
        raise ValueError(f"sample {bad[0]} holds a NaN or an infinity. Remove or mend such samples ({bad.size} in all)")
    if port.dtype.kind != "f" and (samples.astype(port.dtype) != samples).any():
        raise ValueError(f"the model takes {port.dtype}, which cannot hold all of these values")
    return samples
