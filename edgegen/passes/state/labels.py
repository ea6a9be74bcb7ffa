"""Runs a graph's copies on labels in place of numbers.

A *source* is a tensor that is computed and not copied, and each of its elements has a label of its own. An element of
the state has the label of the element that it was copied from, plus `ONE_CALL` for each call since.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from edgegen.graph import NO_CLIP, Array, Loop, Model, Node, Tensor
from edgegen.primitives import Concat, Gather
from edgegen.primitives.movement import Movement

ONE_CALL = 1 << 40


def only_copies(node: Node) -> bool:
    is_fixed_gather = isinstance(node.op, Gather) and node.inputs[1].value is not None
    return node.clip == NO_CLIP and (is_fixed_gather or isinstance(node.op, Movement | Concat))


class Labels:
    """Follows the tensors of `state` back to their sources. All other state counts as a source."""

    def __init__(self, model: Model, state: Collection[Tensor]) -> None:
        self._copies = {node.output: node for node in model.graph.nodes if only_copies(node)}
        self._known: dict[Tensor, Array] = {}
        self._sources: list[Tensor] = []
        self._starts = [0]
        self.copied = set(state)  # the tensors that hold anything of the state
        for node in self._copies.values():
            if not self.copied.isdisjoint(node.inputs):
                self.copied.add(node.output)
        pairs = [(after, before) for after, before in model.state_tensors if before in state]
        # First each element of the state is its own source, and these take the lowest labels.
        own = [self.of(before) for _, before in pairs]
        count = self._starts[-1]
        origins = np.concatenate([self.of(after).reshape(-1) for after, _ in pairs]) + ONE_CALL
        for _ in range(count.bit_length()):  # each turn doubles how far back they are traced
            inner = origins % ONE_CALL < count
            origins[inner] += origins[origins[inner] % ONE_CALL] - origins[inner] % ONE_CALL
        self.untraced = {
            x for (_, x), each in zip(pairs, own, strict=True) if not self._is_traced(origins[each], count)
        }
        self._known = {x: labels for x, labels in self._known.items() if x not in self.copied}
        self._known |= {before: origins[each] for (_, before), each in zip(pairs, own, strict=True)}

    def _is_traced(self, origins: Array, count: int) -> bool:
        """Not if an element goes round in a circle, or is a constant, which it is only from the second call on."""
        if (origins % ONE_CALL < count).any():
            return False
        return all(source.value is None for source in self.sources_of(origins))

    def of(self, tensor: Tensor) -> Array:
        waiting = [tensor]
        while waiting:
            top = waiting[-1]
            node = self._copies.get(top)
            data = [] if node is None else node.inputs[:1] if isinstance(node.op, Gather) else node.inputs
            if top in self._known:
                waiting.pop()
            elif node is None:
                self._known[top] = np.arange(self._starts[-1], self._starts[-1] + top.size).reshape(top.shape)
                self._sources.append(top)
                self._starts.append(self._starts[-1] + top.size)
            elif missing := [x for x in data if x not in self._known]:
                waiting += missing
            else:
                assert not isinstance(node.op, Loop)
                indices = [np.broadcast_to(x.value, x.shape) for x in node.inputs[len(data) :] if x.value is not None]
                operands = [*(self._known[x] for x in data), *indices]
                self._known[top] = np.asarray(node.op.evaluate(*(x[None] for x in operands))[0])
        return self._known[tensor]

    def source_numbers(self, labels: Array) -> Array:
        return np.asarray(np.searchsorted(self._starts, labels % ONE_CALL, side="right") - 1)

    def sources_of(self, labels: Array) -> list[Tensor]:
        return [self._sources[number] for number in np.unique(self.source_numbers(labels))]

    def belong_to(self, labels: Array, source: Tensor) -> Array:
        return np.asarray(self.source_numbers(labels) == self._sources.index(source))
