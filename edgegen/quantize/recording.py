"""Samples together with the state that the float model is in at each, so that they can be run in any order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgegen.graph import Array, Model
from edgegen.graph.interpreter import run_steps

LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True)
class Recording:
    inputs: Sequence[Array]  # real values in ONNX's layout
    state: Sequence[Array]  # before each sample; empty if the model has none
    starts: Sequence[int] = ()  # the samples at which the state was reset, if it joins several recordings

    @staticmethod
    def of(
        model: Model, inputs: Sequence[Array], first_state: Sequence[Array] = (), starts: Sequence[int] = ()
    ) -> Recording:
        count = len(inputs[0])
        state = [np.zeros((count, *tensor.shape), np.float32) for _, tensor in model.state_tensors]
        for kept, value in zip(state, first_state, strict=False):
            kept[0] = value
        if state:
            stream = [port.to_graph(x[:-1])[:, None] for port, x in zip(model.inputs, inputs, strict=True)]
            start = [each[:1].astype(np.float64) for each in state]
            resets = np.isin(np.arange(count), starts)
            for step, (_, after) in enumerate(run_steps(model, stream, start, resets=resets[:, None]), start=1):
                for kept, value in zip(state, after, strict=True):
                    kept[step] = 0 if resets[step] else value[0].clip(-LARGEST, LARGEST)
        return Recording(inputs, state, starts)

    def graph_inputs(self, model: Model, numbers: Array) -> list[Array]:
        """What the float graph takes for these samples."""
        inputs = [port.to_graph(x[numbers]) for port, x in zip(model.inputs, self.inputs, strict=True)]
        return [*inputs, *(each[numbers].astype(np.float64) for each in self.state)]

    def __len__(self) -> int:
        return len(self.inputs[0])
