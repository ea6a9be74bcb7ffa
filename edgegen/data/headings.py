"""Finds a CSV file's columns by their headings: the inputs' names, or the headings of a file that was read before."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgegen.errors import EdgegenError, some_of


@dataclass(frozen=True)
class Headings:
    """A file's headings, and the columns that hold the model's values, in the model's order."""

    where: str
    cells: Sequence[str]
    columns: Sequence[int]

    def found_in(self, cells: Sequence[str]) -> list[int] | None:
        """The columns of another header that have these headings, if it has them all."""
        for spelling in (str, _bare):
            own, places = _keys(self.cells, spelling), {key: at for at, key in enumerate(_keys(cells, spelling))}
            if all(own[column] in places for column in self.columns):
                return [places[own[column]] for column in self.columns]
        return None

    def missing_from(self, cells: Sequence[str]) -> list[str]:
        own, theirs = _keys(self.cells, _bare), set(_keys(cells, _bare))
        return [self.cells[column] for column in self.columns if own[column] not in theirs]

    def refusal(self, where: str, cells: Sequence[str]) -> EdgegenError:
        return EdgegenError(
            f"{where} does not have the columns {some_of(self.missing_from(cells))} as {self.where} has them. Its "
            f"headings are {some_of(cells)}. Columns are matched by heading, so give both files the same ones."
        )


def _bare(heading: str) -> str:
    """An exporter turns a column called `p (hPa)` into the input `p__hPa_`, and people vary the case."""
    return re.sub(r"[\W_]", "", heading).casefold()


def _keys(cells: Sequence[str], spelling: Callable[[str], str]) -> list[tuple[str, int, int]]:
    """A heading that a file has twice goes by its turn: x, y, x give (x, 1 of 2), (y, 1 of 1) and (x, 2 of 2)."""
    headings = list(map(spelling, cells))
    counts, seen, keys = Counter(headings), Counter[str](), []
    for heading in headings:
        seen[heading] += 1
        keys.append((heading, seen[heading], counts[heading]))
    return keys
