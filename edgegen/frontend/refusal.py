"""The refusal of a model, with everything that is wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgegen.errors import EdgegenError, bullets, listed, printable, quoted, shell_word

MOST_SHOWN = 40
# A node of this domain stands for an operator that had no conversion to ONNX. Its doc string says why.
REFUSED_DOMAIN = "edgegen.refused"
REPLACE_IT = "Replace it in the model"
_NOTHING_ELSE = "It is the whole model, so choose a kind of model whose operators are in docs/operators.md"


@dataclass(frozen=True)
class Problem:
    op_type: str
    node: str
    reason: str

    def __str__(self) -> str:
        return f"{printable(self.op_type)} node {quoted(self.node)}: {self.reason}"


def not_finite_reason(weights: Sequence[str]) -> str:
    if weights:
        return f"there is NaN or infinity in {listed(weights)}. Export the model from a checkpoint with finite weights"
    return "its constants lead to NaN or infinity, which no integer stands for. Look for a zero divisor or variance"


def as_whole_model(problem: Problem) -> Problem:
    """With the remedy for a node that has nothing of substance around it."""
    return replace(problem, reason=problem.reason.replace(REPLACE_IT, _NOTHING_ELSE))


class UnsupportedModel(EdgegenError):
    """`cut` has the tensors at which `--output` would end the model, if the part before them is worth compiling."""

    def __init__(self, problems: Sequence[Problem], cut: Sequence[str] = (), *, has_outputs: bool = False) -> None:
        self.problems, self.cut = list(problems), list(cut)
        message = bullets("The model cannot be compiled:", _lines(problems))
        if cut:
            flags = " ".join(f"--output {shell_word(name)}" for name in cut)
            verb = "replace your --output options with" if has_outputs else "add"
            message += f"\nTo compile what comes before, and do the rest in your own code, {verb}: {flags}"
        super().__init__(message)


def _lines(problems: Sequence[Problem]) -> list[str]:
    """One for each problem; or, when they are very many, for each kind."""
    if len(problems) <= MOST_SHOWN:
        return [f"{problem}." for problem in problems]
    kinds: dict[tuple[str, str], list[Problem]] = {}
    for problem in problems:
        kinds.setdefault((problem.op_type, problem.reason), []).append(problem)
    return [f"{first}. Likewise {len(others)} more." if others else f"{first}." for first, *others in kinds.values()]
