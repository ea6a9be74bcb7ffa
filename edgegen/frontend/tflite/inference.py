"""Finds the shape of each tensor, and its value if that is constant, while the ONNX graph is being written.

A file's own shapes cannot be trusted: where TensorFlow could not infer a size, it wrote 1. So each node is lowered as
the importer will lower it, into a graph that is then thrown away.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import onnx

from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.frontend.spans import element
from edgegen.frontend.walker import Scope, Walker
from edgegen.frontend.writer import Operand, Writer, declared
from edgegen.graph import Shape, Tensor

OPSET = 20


@dataclass
class Tracer(Writer):
    """A writer that knows what its nodes give."""

    walker: Walker = field(default_factory=lambda: Walker(Builder(), {"": OPSET}))
    lowered: Scope = field(default_factory=dict)
    _done: tuple[int, int] = (0, 0)  # how many of the nodes and of the constants are in `lowered`

    def variable(self, name: str, shape: Shape, dtype: np.dtype | type = np.float32) -> onnx.ValueInfoProto:
        """Notes a tensor that no node here computes, such as an input, and gives its declaration."""
        self.lowered[name] = Tensor(name, shape, integer_valued=np.dtype(dtype).kind != "f")
        self.walker.types[name] = np.dtype(dtype)
        return declared(name, dtype, shape)

    def value(self, x: Operand) -> Value:
        """An array if `x` is constant. Raises Unsupported if a node that was written since cannot be compiled."""
        if not isinstance(x, str):
            return np.asarray(x)
        self._catch_up()
        if not isinstance(value := self.lowered[x], Tensor | np.ndarray):
            raise Unsupported("it reads a result that cannot be computed")
        return value

    def shape(self, x: Operand) -> Shape:
        return self.value(x).shape

    def folded(self, x: Operand) -> Operand:
        """The array that `x` always is, or else `x`."""
        return value if isinstance(value := self.value(x), np.ndarray) else x

    def entries(self, x: Operand) -> list[int | str]:
        """Of a vector of integers: each as a number if it is constant, or else as a tensor of one int64."""
        vector = self.value(x)
        parts = [element(self.walker.builder, vector, at) for at in range(vector.size)]
        return [
            self("Cast", self("Gather", x, [at]), to=onnx.TensorProto.INT64)
            if isinstance(part, Tensor)
            else int(part.item())
            for at, part in enumerate(parts)
        ]

    def inner(self) -> Tracer:
        """For the body of a loop or a branch, which may read all that has been written here."""
        self._catch_up()
        return Tracer(self.names, stem=self.stem, walker=self.walker, lowered=dict(self.lowered))

    def refuse(self, node: onnx.NodeProto) -> None:
        """Adds a node that stands for a refusal, and so is not to be lowered."""
        self._catch_up()
        self.nodes.append(node)
        self._done = self.position

    @property
    def position(self) -> tuple[int, int]:
        return len(self.nodes), len(self.constants)

    def take_back(self, position: tuple[int, int]) -> None:
        """Removes all that was written since `position`."""
        del self.nodes[position[0] :], self.constants[position[1] :]
        self._done = min(self._done[0], position[0]), min(self._done[1], position[1])

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Takes back what is written within, however that ends."""
        position = self.position
        try:
            yield
        finally:
            self.take_back(position)

    def _catch_up(self) -> None:
        nodes, constants = self.nodes[self._done[0] :], self.constants[self._done[1] :]
        self._done = self.position
        names = [*(name for node in nodes for name in node.output), *(each.name for each in constants)]
        if not names:
            return
        outputs = [onnx.ValueInfoProto(name=name) for name in names]
        self.walker.problems.clear()
        self.walker.lower_graph(onnx.GraphProto(node=nodes, initializer=constants, output=outputs), self.lowered)
        if self.walker.problems:
            raise Unsupported(self.walker.problems[0].reason)
