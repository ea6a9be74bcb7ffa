"""A float model together with all that the samples tell about it. It can be quantized any number of times."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from edgegen.graph import Array, Graph, Loop, Model, Tensor
from edgegen.options import Range
from edgegen.primitives import Choice, Concat, Product, Select, Sum
from edgegen.primitives.base import Rounding
from edgegen.primitives.movement import Movement
from edgegen.quantize.calibration import MAX_HEADROOM, Calibration, Observations, Observer
from edgegen.quantize.inputs import Extent, centred
from edgegen.quantize.outputs import centre_output
from edgegen.quantize.precision import Precision
from edgegen.quantize.recording import Recording
from edgegen.quantize.rounding import roundings
from edgegen.quantize.two_ranges import compute_in_two_ranges

REWRITING_CHOICES = Choice.OUTPUT_OFFSET | Choice.TWO_RANGES


@dataclass(frozen=True, eq=False)
class Fit:
    """The ranges and moments of one float model, over the samples that have a flag in `chosen`."""

    model: Model
    recording: Recording
    chosen: Array
    extents: list[Extent]  # of the inputs
    observations: Observations
    originals: Mapping[Tensor, Tensor]  # for each tensor that a rewrite added, the one whose choices it follows
    time_axes: Mapping[Tensor, int]
    # What the quantizer has made of each node in each setting. A search comes back to most of them again and again.
    memo: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def roundings(self) -> dict[Tensor, Rounding]:
        return roundings(self.model, self.recording, self.chosen)


class Calibrated:
    """`model` is a copy of the one that was given, and has gained the inputs' offsets.

    `time_axes` has the axis of each of a stream's signals along which all steps must be quantized alike.
    """

    def __init__(
        self, model: Model, calibration: Calibration, ranges: dict[str, Range], time_axes: Mapping[Tensor, int] = {}
    ) -> None:
        self.time_axes = time_axes
        self.model, self.calibration, self._ranges = model.copy(), calibration, ranges
        self._growing = growing_state(model, time_axes)
        self.held_out = calibration.held_out(consecutive=bool(model.state))
        self._extents = self._extents_over(slice(None))
        for index, ((port, tensor), extent) in enumerate(zip(model.input_tensors, self._extents, strict=True)):
            self.model.inputs[index] = centred(self.model.graph, port, tensor, extent)
        self.recording = Recording.of(self.model, calibration.inputs)
        self._fits = {Precision(): self._fitted(self.model, {})}

    def fit(self, precision: Precision, *, hold_out: bool = False) -> Fit:
        """To all samples, or to all but the held-out ones. Its model has the rewrites that `precision` asks for."""
        if (rewrites := precision.only(REWRITING_CHOICES)) not in self._fits:
            model, seen = self.model.copy(), self.fit(Precision()).observations
            originals: dict[Tensor, Tensor] = {}
            for tensor, choice in rewrites.choices.items():
                if Choice.OUTPUT_OFFSET in choice:
                    centre_output(model, tensor, seen[tensor], self.time_axes.get(tensor))
                if Choice.TWO_RANGES in choice:
                    originals |= compute_in_two_ranges(model.graph, tensor, seen)
            self._fits[rewrites] = self._fitted(model, originals)
        to_all, to_the_rest = self._fits[rewrites]
        return to_the_rest if hold_out else to_all

    def _fitted(self, model: Model, originals: Mapping[Tensor, Tensor]) -> tuple[Fit, Fit]:
        observer, calibration = Observer(model), self.calibration

        def after_adding(more: Array, chosen: Array, extents: list[Extent]) -> Fit:
            observer.add(self.recording, more)
            if calibration.state:
                observer.add(Recording(calibration.inputs, calibration.state), more)
            observer.add_stated_ranges(self.recording, of_clips=model.states_ranges and calibration.guessed is not None)
            seen = observer.observations(calibration.headroom).with_headroom(dict.fromkeys(self._growing, MAX_HEADROOM))
            return Fit(model, self.recording, chosen, extents, seen, originals, self.time_axes)

        rest = ~self.held_out
        to_the_rest = after_adding(rest, rest, self._extents_over(rest))
        if rest.all():
            return to_the_rest, to_the_rest
        return after_adding(self.held_out, rest | self.held_out, self._extents), to_the_rest

    def _extents_over(self, chosen: Array | slice) -> list[Extent]:
        extents = []
        for (port, tensor), samples in zip(self.model.input_tensors, self.calibration.inputs, strict=True):
            headroom = MAX_HEADROOM if tensor in self._growing else self.calibration.headroom
            extents.append(Extent.of(port, samples[chosen], headroom, self._ranges.get(port.name)))
        return extents


def growing_state(model: Model, time_axes: Mapping[Tensor, int] = {}) -> set[Tensor]:
    """State builds up over time, beyond what a short calibration sees, and so does all that follows it elementwise.

    An input may be state that the caller carries, if there is another input, and an output of its shape follows it.
    """
    growing = _following(model.graph, {tensor for _, tensor in model.state_tensors})
    for node in model.graph.nodes:  # a stream's loop over time never starts again
        if isinstance(loop := node.op, Loop) and any(time_axes.get(x) == 0 for x in node.outputs[loop.carried :]):
            growing |= _following(loop.body, set(loop.body.inputs[: loop.carried]))
    if len(model.inputs) > 1 and len(model.outputs) > 1:
        for _, tensor in model.input_tensors:
            if alike := [output for _, output in model.output_tensors if output.shape == tensor.shape]:
                followers = _following(model.graph, {tensor})
                growing |= set() if followers.isdisjoint(alike) else followers
    return growing


def _following(graph: Graph, sources: set[Tensor]) -> set[Tensor]:
    followers = set(sources)
    for node in graph.nodes:
        if isinstance(node.op, Sum | Product | Select | Concat | Movement) and not followers.isdisjoint(node.inputs):
            followers.add(node.output)
    return followers
