"""The float model as the user has it, which every accuracy is measured against."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx

from edgegen.frontend.oracle import Oracle, OracleUnavailable
from edgegen.graph import Array, Model
from edgegen.quantize.accuracy import run_float


@dataclass(frozen=True)
class FloatModel:
    proto: onnx.ModelProto
    interface: Model  # as it was imported, with the inputs, outputs and state of `proto`
    own: Model  # edgegen's own float graph

    @cached_property
    def _oracle(self) -> Oracle:
        return Oracle(self.proto, self.interface)

    def outputs(self, inputs: Sequence[Array]) -> tuple[list[Array], str | None]:
        """onnxruntime's outputs; or else those of edgegen's own float graph, and why onnxruntime gave none."""
        try:
            return self._oracle.run(inputs), None
        except OracleUnavailable as reason:
            return run_float(self.own, inputs), str(reason)
