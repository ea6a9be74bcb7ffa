"""Findings on the serial link to a board."""

from collections.abc import Iterator

from edgegen.checks.finding import Finding
from edgegen.runners.board import Board


def about_board(board: Board) -> Iterator[Finding]:
    if (link := board.link).repeats:
        text = f"Frames on {link.name} were damaged or lost, and were sent again: {link.repeats:,} in all."
        yield Finding("frames-repeated", text)
    if link.log:
        text = f"Log text shares {link.name} with the test firmware, and was skipped. It ended with:{link.log}"
        yield Finding("log-text", text)
