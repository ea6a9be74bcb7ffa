"""The rows of an input that is never stored, as the caller hands them over."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgegen.graph import SAME_ROW, Access, Array, Operation, Shape, Tensor


@dataclass(frozen=True)
class Feed(Operation):
    """Its function takes the caller's reader in place of an operand."""

    name = "feed"

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access((SAME_ROW,), asks_for_rows=True)

    def details(self) -> str:
        return "rows"
