"""The table of supported operators, and an ONNX node as the function that lowers it sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgegen.frontend.builder import Builder, Unsupported, Value
from edgegen.graph import Array, Tensor


@dataclass
class OnnxNode:
    proto: onnx.NodeProto
    opset: int
    inputs: list[Value | None]  # None where an optional input is left out
    result_type: np.dtype | None  # of the first output, if ONNX can infer it

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def given(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def __getitem__(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise Unsupported(f"its input {index} is missing, so the model is not valid")
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def constant(self, index: int, role: str) -> Array:
        """An input that must be known when the model is compiled. `role` names it in the refusal."""
        if isinstance(value := self[index], Tensor):
            raise Unsupported(f"its {role} must be a constant, but depends on the model's input")
        return value

    def optional_constant(self, index: int, role: str) -> Array | None:
        return None if self.optional(index) is None else self.constant(index, role)

    def attribute(self, name: str, default: Any = None) -> Any:
        return next((_plain(helper.get_attribute_value(a)) for a in self.proto.attribute if a.name == name), default)

    def setting(self, name: str, index: int, default: Any = None) -> Any:
        """What older opsets give as the attribute `name`, and newer ones as the constant input `index`."""
        value = self.optional_constant(index, name)
        return self.attribute(name, default) if value is None else value.tolist()


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Unsupported(f"its axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


Lowering = Callable[[Builder, OnnxNode], Value | Sequence[Value]]
L = TypeVar("L", bound=Lowering)


@dataclass(frozen=True)
class Operator:
    lower: Lowering
    limits: str  # what the manual says is not supported
    takes_constants: bool  # lowered even when all inputs are constants, rather than evaluated by onnxruntime


OPERATORS: dict[tuple[str, str], Operator] = {}


def operator(*op_types: str, domain: str = "", limits: str = "", takes_constants: bool = False) -> Callable[[L], L]:
    def register(lower: L) -> L:
        OPERATORS.update({(domain, op_type): Operator(lower, limits, takes_constants) for op_type in op_types})
        return lower

    return register
