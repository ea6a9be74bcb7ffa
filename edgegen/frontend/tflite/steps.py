"""Finds the steps of a layer that was unrolled: a recurrent one, or Keras's TimeDistributed.

Two neighbours in a PACK, or the operands of two operators that share their weights, may be the results of two steps in
a row. What lies between them is then one step. The other steps are found by laying that one over the graph.

The converter adds QUANTIZE and DEQUANTIZE in some steps and not in others, so everything here looks through them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from edgegen.frontend.tflite.file import FileOperator, FileTensor, Subgraph

LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
FEWEST_STEPS = 3

Step = dict[FileTensor, FileTensor]  # for each tensor of the pattern, the one that has its place in this step


@dataclass
class StepPattern:
    """One step. Its operators read constants, tensors that all steps share, and the two kinds here."""

    operators: list[FileOperator] = field(default_factory=list)
    state: dict[FileTensor, FileTensor] = field(default_factory=dict)  # each with its value for the next step
    rows: list[FileTensor] = field(default_factory=list)  # its own part of the layer's input

    @property
    def results(self) -> list[FileTensor]:
        return [x for operator in self.operators for x in operator.outputs]


def weight_readers(graph: Subgraph) -> Iterator[list[FileOperator]]:
    """The operators that share their weights, if they are enough for a loop."""
    readers: dict[FileTensor | None, list[FileOperator]] = {}
    for operator in graph.operators:
        if operator.kind in LAYERS and len(operator.inputs) > 1:
            readers.setdefault(graph.source(operator.inputs[1]), []).append(operator)
    return (
        each
        for weights, each in readers.items()
        if weights and weights.stored is not None and len(each) >= FEWEST_STEPS
    )


class StepFinder:
    def __init__(self, graph: Subgraph) -> None:
        self.graph = graph
        self.readers: dict[FileTensor, list[FileOperator]] = {}
        for operator in graph.operators:
            for x in dict.fromkeys(filter(None, self.operands(operator))):
                self.readers.setdefault(x, []).append(operator)

    def operands(self, operator: FileOperator) -> list[FileTensor | None]:
        return list(map(self.graph.source, operator.inputs))

    def layers(self) -> Iterator[tuple[StepPattern, list[Step]]]:
        """Each unrolled layer that has weights. One may be found more than once."""
        graph, shared = self.graph, list(weight_readers(self.graph))
        packed = [self.operands(operator) for operator in graph.operators if shared and operator.kind == "PACK"]
        series = [
            *packed,
            *(each[::-1] for each in packed),
            *([self.operands(op)[0] for op in each] for each in shared),
        ]
        for results in (list(filter(None, each)) for each in series):
            if len(results) >= FEWEST_STEPS and (pattern := self._pattern(*results[-2:])):
                steps = (
                    self._chain(pattern) if pattern.state else [self._step(pattern, {results[-1]: x}) for x in results]
                )
                if len(steps) >= FEWEST_STEPS and all(steps) and any(op.kind in LAYERS for op in pattern.operators):
                    yield pattern, list(filter(None, steps))

    def _pattern(self, start: FileTensor, end: FileTensor) -> StepPattern | None:
        """The step that gives `end`, if it repeats the one that gives `start`."""
        graph, past = self.graph, self.graph.leading_to([start])
        pattern, operators, before, state = StepPattern(), set[FileOperator](), Step(), []
        waiting: list[tuple[FileTensor | None, FileTensor | None]] = [(end, start)]
        while waiting:
            x, twin = waiting.pop()
            if _are_alike(x, twin) or (x and before.get(x) is twin):
                continue
            if not x or not twin or x in before:
                return None
            before[x], own, other = twin, graph.producers.get(x), graph.producers.get(twin)
            if x in past:
                state.append(x)
            elif own and other and own is not other and self._does_the_same(own, other):
                operators.add(own)
                before |= zip(own.outputs, other.outputs, strict=True)
                waiting += zip(self.operands(own), self.operands(other), strict=True)
            else:
                pattern.rows.append(x)
        after = {twin: x for x, twin in before.items()}
        if not pattern.rows or any(x not in after for x in state):
            return None
        pattern.state = {x: after[x] for x in state}
        pattern.operators = [operator for operator in graph.operators if operator in operators]
        return pattern

    def _chain(self, pattern: StepPattern) -> list[Step | None]:
        """All steps that follow each other without a gap, in order."""
        own = [*pattern.state, *pattern.rows, *pattern.results]
        steps, most = [{x: x for x in own}], len(self.graph.operators)
        while len(steps) < most and (step := self._step(pattern, {y: steps[0][x] for x, y in pattern.state.items()})):
            steps.insert(0, step)
        while len(steps) < most and (step := self._step(pattern, {x: steps[-1][y] for x, y in pattern.state.items()})):
            steps.append(step)
        return list(steps)

    def _step(self, pattern: StepPattern, known: Step) -> Step | None:
        """Grows from the `known` tensors, by each operator that only one of the graph's can stand for."""
        waiting = list(pattern.operators)
        varying = {*pattern.state, *pattern.rows, *pattern.results}
        while waiting:
            left = []
            for operator in waiting:
                tensors = [*self.operands(operator), *operator.outputs]
                fitting = [
                    pairs
                    for other in self._neighbours(operator, known)
                    if self._does_the_same(operator, other)
                    and (pairs := list(zip(tensors, [*self.operands(other), *other.outputs], strict=True)))
                    and all(x and y and known.get(x, y) is y if x in varying else _are_alike(x, y) for x, y in pairs)
                ]
                if len(fitting) == 1:
                    known |= {x: y for x, y in fitting[0] if x and y and x in varying}
                else:
                    left.append(operator)
            if len(left) == len(waiting):
                return None
            waiting = left[::-1]  # since a step grows from either end
        return known if known.keys() == varying else None

    def _neighbours(self, operator: FileOperator, known: Step) -> list[FileOperator]:
        for x in operator.outputs:
            if x in known:
                return list(filter(None, [self.graph.producers.get(known[x])]))
        return next((self.readers.get(known[x], []) for x in self.operands(operator) if x in known), [])

    def _does_the_same(self, one: FileOperator, other: FileOperator) -> bool:
        """Whether they differ only in operands that are computed."""
        forms = [(each.kind, each.options, len(each.inputs), len(each.outputs)) for each in (one, other)]
        if forms[0] != forms[1] or one.has_subgraphs or any(x and x.is_variable for x in one.inputs):
            return False
        pairs = zip(self.operands(one), self.operands(other), strict=True)
        return all(_are_alike(x, y) for x, y in pairs if not x or x.stored is not None)


def _are_alike(x: FileTensor | None, y: FileTensor | None) -> bool:
    """One tensor, or one constant that the converter has quantized twice, as it does a bias for each step."""
    if x is y or not x or not y or x.value is None or y.value is None or x.shape != y.shape:
        return x is y
    steps = [each.scale for each in (x, y) if each.scale is not None]
    return bool(np.isclose(x.value, y.value, rtol=0, atol=sum(steps) * 0.51).all())
