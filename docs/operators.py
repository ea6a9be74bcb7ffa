"""Rewrites the tables of docs/operators.md from the frontend's own: `python docs/operators.py`."""

from collections import defaultdict
from pathlib import Path

from edgegen.frontend import limits
from edgegen.frontend.registry import OPERATORS
from edgegen.frontend.substitutes import SUBSTITUTES
from edgegen.frontend.tflite import CONVERSIONS

PAGE = Path(__file__).with_suffix(".md")
MARK = "<!-- From here on, `python docs/operators.py` writes this page. -->\n"


def tables() -> str:
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (domain, op_type), operator in sorted(OPERATORS.items()):
        groups[domain, operator.limits].append(op_type)
    lines = []
    for domain, title in [("", "Supported operators"), ("ai.onnx.ml", "scikit-learn's operators (`ai.onnx.ml`)")]:
        rows = sorted((bool(text), names, text) for (own, text), names in groups.items() if own == domain)
        lines += ["", f"## {title}", "", "| Operators | Limits |", "|---|---|"]
        lines += [f"| {', '.join(names)} | {text or 'none'} |" for _, names, text in rows]
    rewritten = ", ".join(sorted({op_type for domain, op_type in SUBSTITUTES if not domain.endswith(".nchwc")}))
    lines += [
        "",
        "## Operators of onnxruntime's optimizers and quantizers, and of tf2onnx",
        "",
        f"Compiled as standard float ones: {rewritten}.",
    ]
    kinds: dict[str, list[str]] = defaultdict(list)
    for kind, conversion in sorted(CONVERSIONS.items()):
        kinds[conversion.limits].append(kind)
    lines += ["", "## Operators of .tflite files", "", "Each becomes ONNX operators, whose limits hold as well."]
    lines += ["", "| Operators | Limits |", "|---|---|"]
    lines += [f"| {', '.join(names)} | {text or 'none'} |" for text, names in sorted(kinds.items())]
    sizes = {
        "Opset": f"{limits.OLDEST_OPSET} to {limits.NEWEST_OPSET}",
        "Elements in one tensor": f"{limits.MAX_TENSOR_ELEMENTS:,}",
        "Nodes, with local functions inlined": f"{limits.MAX_NODES:,}",
        "Nesting of subgraphs and functions": f"{limits.MAX_NESTING}",
        "Trips of a Loop or Scan": f"{limits.MAX_TRIPS:,}",
        "Trips of a Loop that must be unrolled": f"{limits.MAX_UNROLLED_TRIPS:,}",
    }
    lines += ["", "## Limits on a model", "", "| | Limit |", "|---|---|"]
    return "\n".join([*lines, *(f"| {what} | {size} |" for what, size in sizes.items()), ""])


def page() -> str:
    return PAGE.read_text().partition(MARK)[0] + MARK + tables()


if __name__ == "__main__":
    PAGE.write_text(page())
