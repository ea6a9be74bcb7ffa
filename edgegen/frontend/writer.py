"""Writes the nodes and constants of an ONNX graph, one call for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgegen.graph import Array

# A tensor's name, or a constant. A Python float is a float32, and a list holds int64.
Operand = str | Array | float | Sequence[int]


class Names:
    """Keeps the names of a whole model apart."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._tries: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        name = wanted
        while not name or name in self._taken:
            self._tries[wanted] += 1
            name = f"{wanted or 'tensor'}_{self._tries[wanted]}"
        self._taken.add(name)
        return name


@dataclass
class Writer:
    names: Names
    label: str = ""  # the name of the nodes that are written next
    stem: str = ""  # what their results are called after
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)

    def __call__(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        return self.several(1, op_type, *operands, **attributes)[0]

    def several(self, count: int, op_type: str, *operands: Operand, **attributes: Any) -> list[str]:
        """For an operator with `count` results."""
        results = [self.names.fresh(self.stem) for _ in range(count)]
        self.nodes.append(helper.make_node(op_type, list(map(self.name, operands)), results, self.label, **attributes))
        return results

    def name(self, operand: Operand, wanted: str = "constant") -> str:
        if isinstance(operand, str):
            return operand
        dtype = None if isinstance(operand, np.ndarray) else np.float32 if isinstance(operand, float) else np.int64
        self.constants.append(numpy_helper.from_array(np.asarray(operand, dtype), self.names.fresh(wanted)))
        return self.constants[-1].name

    def copy(self, operand: Operand, name: str) -> str:
        self.nodes.append(helper.make_node("Identity", [self.name(operand)], [name], self.label))
        return name

    def inner(self) -> Writer:
        """For the body of a loop or a branch."""
        return Writer(self.names, stem=self.stem)

    def graph(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, self.names.fresh("graph"), inputs, outputs, self.constants)


def onnx_type(dtype: np.dtype | type) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declared(
    name: str, dtype: np.dtype | type = np.float32, shape: Sequence[int | None] | None = None
) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx_type(dtype), shape)
