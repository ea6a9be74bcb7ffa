"""What every check gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Finding:
    code: str  # names the kind, such as "input-saturates". Tests match this, so the text can be reworded freely.
    text: str  # for the user: what is wrong, and the remedy


def with_findings(result: dict[str, Any], findings: Iterable[Finding]) -> dict[str, Any]:
    """A verb's result, with each new text added to its `warnings` once."""
    return result | {"warnings": list(dict.fromkeys([*result.get("warnings", []), *(each.text for each in findings)]))}
