"""Imports run one way."""

import ast

from support.requirements import PROJECT

ORDER = [
    *("version", "errors", "files", "progress", "resources", "graph", "features", "options", "accuracy", "primitives"),
    *("frontend", "data", "passes", "quantize", "search", "integer_passes", "targets", "kernels", "memory", "schedule"),
    *("codegen", "runners", "compiler", "hops", "diagnosis", "foresight", "comparison", "summary", "packages", "build"),
    *("analysis", "network", "cli", "__init__", "__main__"),
]


def test_each_stage_imports_only_earlier_ones():
    backwards = []
    for path in (PROJECT / "edgegen").rglob("*.py"):
        stage = path.relative_to(PROJECT).parts[1].removesuffix(".py")
        allowed = ORDER[: ORDER.index(stage) + 1]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                paths = (f"{node.module}.{each.name}".split(".") for each in node.names)
                backwards += [(path.name, used) for top, used, *_ in paths if top == "edgegen" and used not in allowed]
    assert backwards == []
