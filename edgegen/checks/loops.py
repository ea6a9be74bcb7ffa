"""Findings on loops that could not stay loops."""

from collections.abc import Iterator

from edgegen.checks.finding import Finding
from edgegen.compiler import Compilation
from edgegen.errors import quoted


def about_loops(compilation: Compilation) -> Iterator[Finding]:
    labels = {node.name for node in compilation.real.proto.graph.node}
    for label, trips in compilation.source.unrolled.items():
        if label in labels:
            yield Finding(
                "unrolled",
                f"The loop {quoted(label)} is unrolled, so its code and its weights are stored {trips:,} times. To "
                "keep it a loop, count its trips with an integer, and give each tensor one shape in all trips.",
            )
