"""How many bits each part of a model gets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from edgegen.graph import Node, Tensor
from edgegen.primitives import INT16, INT32, Choice, Conv, WeightEncoding


@dataclass(frozen=True)
class Precision:
    """Where a model differs from plain int16. A layer goes by the tensor of the float graph that it computes.

    `|` and `-` add and take away `choices`, and keep the left side's `narrowed` layers.
    """

    choices: Mapping[Tensor, Choice] = field(default_factory=dict)
    narrowed: Mapping[Tensor, WeightEncoding] = field(default_factory=dict)  # the weights that lose bits to save flash

    @staticmethod
    def of(choice: Choice, tensors: Iterable[Tensor]) -> Precision:
        return Precision(dict.fromkeys(tensors, choice))

    def __getitem__(self, tensor: Tensor) -> Choice:
        return self.choices.get(tensor, Choice.NONE)

    def __or__(self, other: Precision) -> Precision:
        return replace(self, choices={**self.choices, **{x: self[x] | choice for x, choice in other.choices.items()}})

    def __sub__(self, other: Precision) -> Precision:
        return replace(self, choices={x: rest for x, choice in self.choices.items() if (rest := choice & ~other[x])})

    def __bool__(self) -> bool:
        return bool(self.choices or self.narrowed)

    def __hash__(self) -> int:
        return hash((frozenset(self.choices.items()), frozenset(self.narrowed.items())))

    def only(self, kinds: Choice) -> Precision:
        return Precision({x: choice & kinds for x, choice in self.choices.items() if choice & kinds})

    def encoding(self, node: Node) -> WeightEncoding:
        """How the node's weights are stored. This is the only place that decides it."""
        if node.output in self.narrowed:
            return self.narrowed[node.output]
        if isinstance(node.op, Conv) and node.op.lossless:
            return node.op.lossless
        return INT32 if Choice.WIDE_WEIGHTS in self[node.output] else INT16
