"""A float model together with all that the samples tell about it. It can be quantized any number of times."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from edgegen.frontend.state import likely_state
from edgegen.graph import Model, Tensor
from edgegen.options import Range
from edgegen.primitives.conv import Rounding
from edgegen.quantize.calibration import MAX_HEADROOM, Calibration, Observations, observe
from edgegen.quantize.inputs import Extent, centred
from edgegen.quantize.logarithms import refine_logarithms
from edgegen.quantize.rounding import byte_roundings


@dataclass(frozen=True)
class Calibrated:
    model: Model
    calibration: Calibration
    extents: list[Extent]  # of its inputs
    observations: Observations

    @cached_property
    def byte_roundings(self) -> dict[Tensor, Rounding]:
        return byte_roundings(self.model, self.calibration.inputs)


def calibrate(model: Model, calibration: Calibration, ranges: dict[str, Range]) -> Calibrated:
    """Its model is a copy, which has gained the inputs' offsets."""
    model, extents = model.copy(), []
    # State that the caller carries builds up over time, beyond what a short calibration sees.
    growing = [port for _, port in likely_state(model)]
    for index, ((port, tensor), samples) in enumerate(zip(model.input_tensors, calibration.inputs, strict=True)):
        headroom = MAX_HEADROOM if port in growing else calibration.headroom
        extents.append(Extent.of(port, samples, headroom, ranges.get(port.name)))
        model.inputs[index] = port if port in growing else centred(model.graph, port, tensor, extents[-1])
    observations = observe(model, calibration)
    if refine_logarithms(model.graph, observations):
        observations = observe(model, calibration)
    state_like = [x for port, x in model.input_tensors if port in growing] + [x for _, x in model.state_tensors]
    observations.leave_most_room(model.graph, state_like)
    return Calibrated(model, calibration, extents, observations)
