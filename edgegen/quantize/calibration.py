"""Runs the float graph on samples, and records the range and the moments of every tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgegen.graph import NO_CLIP, Array, Graph, Model, Node, Tensor
from edgegen.graph.interpreter import apply_clip, batches, run_graph, run_model
from edgegen.primitives import Concat, Observed, Product, Select, Sum
from edgegen.primitives.movement import Movement

MAX_HEADROOM = 4.0


@dataclass(frozen=True)
class Calibration:
    """Real values in ONNX's layout, samples first."""

    inputs: Sequence[Array]
    state: Sequence[Array] = ()  # the state at each sample, if the data has it
    guessed: dict[str, tuple[float, float]] | None = None  # for made-up samples: the ranges that are a guess

    @property
    def headroom(self) -> float:
        """The fewer the samples, the further later ones go beyond them."""
        if self.guessed is not None:
            return MAX_HEADROOM
        return min(MAX_HEADROOM, 1.25 + 6 / len(self.inputs[0]) ** 0.5)


@dataclass
class _Tally:
    axes: tuple[int, ...]  # over which the range is taken
    low: Array = field(default_factory=lambda: np.array(np.inf))
    high: Array = field(default_factory=lambda: np.array(-np.inf))
    moments: Array = field(default_factory=lambda: np.zeros((3, 1)))  # the count, sum and sum of squares by channel

    def add_range(self, value: Array) -> None:
        low, high = value.min(self.axes, keepdims=True), value.max(self.axes, keepdims=True)
        if not np.isfinite([low, high]).all():
            finite = np.isfinite(value)
            low = value.min(self.axes, keepdims=True, where=finite, initial=np.inf)
            high = value.max(self.axes, keepdims=True, where=finite, initial=-np.inf)
        self.low, self.high = np.minimum(self.low, low[0]), np.maximum(self.high, high[0])

    def add_moments(self, value: Array) -> None:
        rows = value.reshape(-1, value.shape[-1] if value.ndim > 1 else 1)
        squares = np.einsum("rc,rc->c", rows, rows)
        if not np.isfinite(squares).all():
            rows = np.where(np.abs(rows) < 1e100, rows, 0)
            squares = np.einsum("rc,rc->c", rows, rows)
        self.moments = self.moments + np.stack([np.full_like(squares, len(rows)), rows.sum(axis=0), squares])

    def observed(self, headroom: float, clip: tuple[float, float]) -> Observed:
        mean, power = self.moments[1:] / self.moments[0]
        low, high = (np.where(np.isfinite(end), end, 0) for end in (self.low, self.high))
        return Observed(low, high, mean, np.maximum(power - mean**2, 0), headroom, clip)


class Observations(dict[Tensor, Observed]):
    """What was seen of each tensor. A constant speaks for itself."""

    def __missing__(self, tensor: Tensor) -> Observed:
        assert tensor.value is not None
        value, tally = np.broadcast_to(tensor.value, (1, *tensor.shape)), _tally_by_channel(tensor)
        tally.add_range(value)
        tally.add_moments(value)
        return self.setdefault(tensor, tally.observed(1, NO_CLIP))

    def leave_most_room(self, graph: Graph, sources: Sequence[Tensor]) -> None:
        """For `sources`, and for all that grows with them element by element."""
        growing = set(sources)
        for node in graph.nodes:
            if isinstance(node.op, Sum | Product | Select | Concat | Movement) and not growing.isdisjoint(node.inputs):
                growing.add(node.output)
        self.update({tensor: replace(self[tensor], headroom=MAX_HEADROOM) for tensor in growing})


def _tally_by_channel(tensor: Tensor) -> _Tally:
    return _Tally(tuple(range(max(1, len(tensor.shape)))))


def observe(model: Model, calibration: Calibration) -> Observations:
    """Ranges go by element for the outputs, and by channel for all other tensors."""
    tallies = {tensor: _Tally((0,)) for tensor in model.graph.outputs if tensor.value is None}

    def record(tensor: Tensor, value: Array, node: Node | None) -> Array:
        tally = tallies.get(tensor) or tallies.setdefault(tensor, _tally_by_channel(tensor))
        tally.add_range(value)
        tally.add_moments(value := apply_clip(tensor, value, node))
        return value

    def in_graph(batch: Sequence[Array]) -> list[Array]:
        ports = [*model.inputs, *(port for _, port in model.state)]
        return [port.to_graph(samples) for port, samples in zip(ports, batch, strict=False)]

    if model.state:
        run_model(model, in_graph(calibration.inputs), record)
    if calibration.state or not model.state:
        for batch in batches(model.graph, [*calibration.inputs, *calibration.state]):
            run_graph(model.graph, in_graph(batch), record)
    clips = {tensor: node.clip for node in model.graph.walk() for tensor in node.outputs}
    return Observations(
        {t: tally.observed(calibration.headroom, clips.get(t, NO_CLIP)) for t, tally in tallies.items()}
    )
