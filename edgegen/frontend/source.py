"""A model as it was loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx

from edgegen.graph import Grid


@dataclass(frozen=True)
class Source:
    """The graph, and what a .tflite file says that an ONNX graph cannot. Inputs go by name."""

    proto: onnx.ModelProto
    state: tuple[str, ...] = ()  # as `--state` spells it
    grids: Mapping[str, Grid] = field(default_factory=dict)  # of the inputs that are quantized
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # beyond which an input is clipped
    operators: Mapping[str, str] = field(default_factory=dict)  # the file's own, by the names of their nodes
    states_ranges: bool = False  # every activation has a clip that is its range
    has_byte_weights: bool = False
