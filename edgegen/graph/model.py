"""A graph together with the interface that its caller sees."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from edgegen.graph.arrays import Array, Shape, round_half_away
from edgegen.graph.formats import Format
from edgegen.graph.ir import Graph, Tensor


@dataclass(frozen=True, eq=False)
class Port:
    """An input or output as ONNX declares it: real value = the graph's value * gain + offset.

    The graph's tensor has ONNX's axes in `order`, if one is given; `gain` and `offset` broadcast over that tensor.
    """

    name: str
    shape: Shape
    dtype: np.dtype
    gain: Array = field(default_factory=lambda: np.array(1.0))
    offset: Array = field(default_factory=lambda: np.array(0.0))
    order: tuple[int, ...] | None = None
    as_bytes: bool = False
    # An input's centre and spread in ONNX's layout, as far as the model standardizes it.
    standard: tuple[Array, Array] = field(default_factory=lambda: (np.array(0.0), np.array(1.0)))

    @property
    def sample_shape(self) -> Shape:
        """The shape of one sample in a data file, where the samples replace a leading batch axis."""
        return self.shape[1:] if self.shape[:1] == (1,) else self.shape

    def reordered(self, samples: Array) -> Array:
        return samples if self.order is None else samples.transpose(0, *(axis + 1 for axis in self.order))

    def to_graph(self, samples: Array) -> Array:
        """What the float graph takes for these real values."""
        return (self.reordered(samples) - self.offset) / self.gain

    def from_graph(self, values: Array) -> Array:
        """The real values of an output of the float graph."""
        return values + self.offset

    def conversion(self, format: Format) -> tuple[Array, Array]:
        """The float32 scale and offset that the C publishes, broadcast against each other."""
        scale, offset = np.broadcast_arrays(format.scale * self.gain, self.offset)
        return scale.astype(np.float32), offset.astype(np.float32)

    def to_integers(self, values: Array, format: Format) -> Array:
        """What `NAME_set_input` computes, before it saturates."""
        scale, offset = self.conversion(format)
        with np.errstate(over="ignore", invalid="ignore"):
            steps = (self.reordered(values).astype(np.float32) - offset) / scale
        return round_half_away(np.clip(np.nan_to_num(steps), -(2.0**40), 2.0**40)).astype(np.int64)

    def to_reals(self, integers: Array, format: Format) -> Array:
        """What `NAME_get_output` computes."""
        scale, offset = self.conversion(format)
        reals = integers.astype(np.float32) * scale
        return reals + offset if offset.any() else reals


@dataclass(eq=False)
class Model:
    """The graph's inputs are those of `inputs` and then of `state`; its outputs likewise.

    Each pair in `state` is an output and the input that it becomes at the next call.
    """

    graph: Graph
    inputs: list[Port]
    outputs: list[Port]
    state: list[tuple[Port, Port]] = field(default_factory=list)

    def copy(self) -> Model:
        return Model(self.graph.copy(), list(self.inputs), list(self.outputs), list(self.state))

    @property
    def input_tensors(self) -> list[tuple[Port, Tensor]]:
        return list(zip(self.inputs, self.graph.inputs, strict=False))

    @property
    def output_tensors(self) -> list[tuple[Port, Tensor]]:
        return list(zip(self.outputs, self.graph.outputs, strict=False))

    @property
    def state_tensors(self) -> list[tuple[Tensor, Tensor]]:
        """For each piece of state, the tensor of its next value and that of its present one."""
        return list(zip(self.graph.outputs[len(self.outputs) :], self.graph.inputs[len(self.inputs) :], strict=True))
