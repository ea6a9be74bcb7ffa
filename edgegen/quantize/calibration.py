"""Runs the float graph on samples, and records the range and the moments of every tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from edgegen.graph import NO_CLIP, Array, Model, Node, Tensor
from edgegen.graph.interpreter import apply_clip, batches, run_graph
from edgegen.primitives import Observed
from edgegen.quantize.recording import Recording

MAX_HEADROOM = 4.0
CHALLENGE_HEADROOM = 1.75  # over what the challenge samples reach
HIGH_SHARES = (0, 0, *[0.5] * 8, 1, 1)  # each end twice, since state gets there one run later
HELD_OUT_SHARE = 4  # one sample in this many
STRETCHES = 16  # that consecutive steps are cut into, since a step says little that its neighbours do not


@dataclass(frozen=True)
class Calibration:
    """Real values in ONNX's layout, samples first."""

    inputs: Sequence[Array]
    state: Sequence[Array] = ()  # the state at each sample, if the data has it
    guessed: dict[str, tuple[float, float]] | None = None  # for made-up samples: the ranges that are a guess
    starts: Sequence[int] = ()  # the number of each recording's first sample

    @property
    def headroom(self) -> float:
        """The fewer the samples, the further later ones go beyond them."""
        if self.guessed is not None:
            return MAX_HEADROOM
        return min(MAX_HEADROOM, 1.25 + 6 / len(self.inputs[0]) ** 0.5)

    def held_out(self, *, consecutive: bool) -> Array:
        """A flag for each sample that the check of a build's accuracy is made on."""
        count = len(self.inputs[0])
        if self.guessed is not None or count == 1:
            return np.zeros(count, bool)
        if consecutive and count >= STRETCHES:
            return np.arange(count) * STRETCHES // count % HELD_OUT_SHARE == HELD_OUT_SHARE - 1
        return np.random.default_rng(0).permutation(count) < max(1, count // HELD_OUT_SHARE)


@dataclass
class _Tally:
    axes: tuple[int, ...]  # over which the range is taken
    low: Array = field(default_factory=lambda: np.array(np.inf))
    high: Array = field(default_factory=lambda: np.array(-np.inf))
    moments: Array = field(default_factory=lambda: np.zeros((3, 1)))  # the count, sum and sum of squares by channel

    def add_range(self, value: Array) -> None:
        low, high = value.min(self.axes, keepdims=True), value.max(self.axes, keepdims=True)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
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
        self.moments = self.moments + np.array([np.full(len(squares), len(rows)), rows.sum(axis=0), squares])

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

    def including(self, other: Observations) -> Observations:
        return Observations({x: seen.including(other[x]) if x in other else seen for x, seen in self.items()})

    def with_headroom(self, headrooms: Mapping[Tensor, float]) -> Observations:
        return Observations(self | {tensor: replace(self[tensor], headroom=room) for tensor, room in headrooms.items()})


def _tally_by_channel(tensor: Tensor) -> _Tally:
    return _Tally(tuple(range(max(1, len(tensor.shape)))))


class Observer:
    """Ranges go by element for the outputs, and by channel for all other tensors."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._tallies = {tensor: _Tally((0,)) for tensor in model.graph.outputs if tensor.value is None}

    def add(self, recording: Recording, chosen: Array) -> None:
        """Runs the samples that have a flag in `chosen`."""
        for (numbers,) in batches(self._model.graph, [np.flatnonzero(chosen)]):
            run_graph(self._model.graph, recording.graph_inputs(self._model, numbers), self._record)

    def add_stated_ranges(self, recording: Recording, *, of_clips: bool) -> None:
        """Takes each tensor to the ends that it `reaches`, or to its clip, so that what follows gets room for those.

        All elements are low in the first runs and high in the last, and mixed in between, as a difference needs.
        """
        model, random = self._model, np.random.default_rng(0)
        if not of_clips and not any(tensor.reaches for tensor in self._tallies):
            return

        def at_ends(high_share: float, tensor: Tensor, value: Array, node: Node | None) -> Array:
            ends = tensor.reaches or (node.clip if node and of_clips else NO_CLIP)
            if np.isfinite(ends).all():
                value = np.where(random.random(value.shape) < high_share, ends[1], ends[0])
            self._tallies[tensor].add_range(value)
            return apply_clip(tensor, value, node)

        inputs = list(recording.graph_inputs(model, np.arange(1)))
        for high_share in HIGH_SHARES:
            outputs = run_graph(model.graph, inputs, partial(at_ends, high_share))
            inputs[len(model.inputs) :] = outputs[len(model.outputs) :]

    def observations(self, headroom: float) -> Observations:
        clips = {tensor: node.clip for node in self._model.graph.walk() for tensor in node.outputs}
        return Observations({x: tally.observed(headroom, clips.get(x, NO_CLIP)) for x, tally in self._tallies.items()})

    def _record(self, tensor: Tensor, value: Array, node: Node | None) -> Array:
        tally = self._tallies.get(tensor) or self._tallies.setdefault(tensor, _tally_by_channel(tensor))
        tally.add_range(value)
        tally.add_moments(value := apply_clip(tensor, value, node))
        return value
