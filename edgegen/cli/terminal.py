"""Shows results and progress. Both are plain when they are piped, and under NO_COLOR."""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

import click

from edgegen.analysis.tables import Column, TextTable
from edgegen.analysis.text import Result, Rows, aligned_pairs
from edgegen.errors import EdgegenError
from edgegen.progress import TASKS

if TYPE_CHECKING:
    from rich.console import RenderableType

CHECK_FAILED = 1
QUIET_SECONDS = 1  # shorter work shows no progress
NARROWEST_CELL = 16


@dataclass(frozen=True)
class Outcome:
    """What a verb found: as one object, and as the paragraphs that show it."""

    result: Result
    paragraphs: Sequence[Rows | TextTable | str]

    def show(self, as_json: bool) -> None:
        """Warnings and failures go to stderr, so that they are seen even when the result is piped."""
        click.echo(json.dumps(self.result, indent=2) if as_json else "\n\n".join(map(_text, self.paragraphs)))
        for kind, key, colour in (("warning", "warnings", "yellow"), ("FAILED", "failures", "red")):
            for message in self.result.get(key, []):
                label = click.style(f"{kind}:", colour, bold=True) if _is_fancy(sys.stderr) else f"{kind}:"
                click.echo(f"{label} {message}", err=True)
        if "refusal" in self.result:
            raise EdgegenError(self.result["refusal"])
        if self.result.get("failures"):
            sys.exit(CHECK_FAILED)


def _is_fancy(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _text(paragraph: Rows | TextTable | str) -> str:
    if isinstance(paragraph, TextTable):
        heading, *lines = _table_lines(paragraph)
        return "\n".join([click.style(heading, bold=True) if _is_fancy(sys.stdout) else heading, *lines])
    return paragraph if isinstance(paragraph, str) else aligned_pairs(paragraph)


def _table_lines(table: TextTable) -> Iterator[str]:
    columns = [[column.heading, *map(column.text, table.rows)] for column in table.columns]
    widths = [max(map(len, cells)) for cells in columns]
    elastic = [at for at, column in enumerate(table.columns) if column.elastic] if sys.stdout.isatty() else []
    for _ in range(sum(widths) + 2 * len(widths[1:]) - shutil.get_terminal_size().columns if elastic else 0):
        widest = max(elastic, key=widths.__getitem__)
        widths[widest] -= widths[widest] > NARROWEST_CELL

    def fitted(cell: str, width: int, column: Column) -> str:
        text = cell if len(cell) <= width else f"{cell[: width - 3]}..."
        return text.rjust(width) if column.spec else text.ljust(width)

    for cells in zip(*columns, strict=True):
        yield "  ".join(map(fitted, cells, widths, table.columns)).rstrip()


@contextmanager
def progress_bars() -> Iterator[None]:
    """Draws what is under way on stderr, and wipes it afterwards."""
    if not _is_fancy(sys.stderr):
        yield
        return
    # Imported late, since scripts and build systems never need it.
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    start = time.monotonic()

    def picture() -> RenderableType:
        grid, tasks, seconds = Table.grid(padding=(0, 2)), list(TASKS), time.monotonic() - start
        if tasks and seconds > QUIET_SECONDS:
            description = [task.description for task in tasks if task.description][-1:]
            counted = next((task for task in tasks if (task.total or 0) > 1), tasks[-1])
            grid.add_row(Text("".join(description)), ProgressBar(counted.total, counted.done, 30), f"{seconds:.0f} s")
        return grid

    with Live(console=Console(stderr=True), get_renderable=picture, transient=True, redirect_stdout=False):
        yield
