"""The refusal of a model, with everything that is wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgegen.errors import EdgegenError, bullets, printable, quoted
from edgegen.graph import Graph

MOST_SHOWN = 40
# A node of this domain stands for an operator that had no conversion to ONNX. Its doc string says why.
REFUSED_DOMAIN = "edgegen.refused"


@dataclass(frozen=True)
class Problem:
    op_type: str
    node: str
    reason: str

    def __str__(self) -> str:
        return f"{printable(self.op_type)} node {quoted(self.node)}: {self.reason}"


class UnsupportedModel(EdgegenError):
    """`graph` is the part that can be compiled, and `cut` the tensors at which `--output` would end it."""

    def __init__(self, problems: Sequence[Problem], graph: Graph, cut: Sequence[str]) -> None:
        self.problems, self.graph, self.cut = list(problems), graph, list(cut)
        message = bullets("The model cannot be compiled:", _lines(problems))
        if cut:
            flags = " ".join(f"--output {quoted(name)}" for name in cut)
            message += f"\nTo compile what comes before, and do the rest in your own code, add: {flags}"
        super().__init__(message)


def _lines(problems: Sequence[Problem]) -> list[str]:
    """One for each problem; or, when they are very many, for each kind."""
    if len(problems) <= MOST_SHOWN:
        return [f"{problem}." for problem in problems]
    kinds: dict[tuple[str, str], list[Problem]] = {}
    for problem in problems:
        kinds.setdefault((problem.op_type, problem.reason), []).append(problem)
    return [f"{first}. Likewise {len(others)} more." if others else f"{first}." for first, *others in kinds.values()]
