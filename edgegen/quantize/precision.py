"""How many bits each part of a model gets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from edgegen.graph import Tensor
from edgegen.primitives import Choice


@dataclass(frozen=True)
class Precision:
    """The choices for each tensor of the float graph, and for the layer that computes it. With none it is plain."""

    choices: Mapping[Tensor, Choice] = field(default_factory=dict)

    @staticmethod
    def of(choice: Choice, tensors: Iterable[Tensor]) -> Precision:
        return Precision(dict.fromkeys(tensors, choice))

    def __getitem__(self, tensor: Tensor) -> Choice:
        return self.choices.get(tensor, Choice.NONE)

    def __or__(self, other: Precision) -> Precision:
        return Precision({**self.choices, **{x: self[x] | choice for x, choice in other.choices.items()}})

    def __sub__(self, other: Precision) -> Precision:
        return Precision({x: rest for x, choice in self.choices.items() if (rest := choice & ~other[x])})

    def __bool__(self) -> bool:
        return bool(self.choices)

    def __hash__(self) -> int:
        return hash(frozenset(self.choices.items()))

    def only(self, kinds: Choice) -> Precision:
        return Precision({x: choice & kinds for x, choice in self.choices.items() if choice & kinds})
