"""The numbers in a CSV file's cells, with either decimal mark."""

import re
from collections.abc import Mapping

_TRUTHS = {"true": "1", "false": "0"}


def _number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    """Spaces and apostrophes may separate thousands as well, as in 1 234,5 and 1'234.5."""
    separator = rf"[{thousands_mark} '\u2019\xa0\u202f]"
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+)"
    mantissa = rf"(?:{integer}(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    return re.compile(rf"[-+]?{mantissa}(?:e[-+]?\d+)?", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by decimal mark


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number.

    "1,5" gives {",": 1.5}, "1,500" gives {".": 1500, ",": 1.5}, and "abc" gives {}.
    """
    text = _TRUTHS.get(cell.lower(), cell.lower().replace("\u2212", "-"))
    return {
        mark: float(re.sub(rf"[^-+e\d{mark}]", "", text).replace(",", "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(text)
    }


def decimal_mark(numbers: Mapping[str, dict[str, float]], delimiter: str) -> tuple[str | None, list[str]]:
    """The file's decimal mark, given the `readings` of each cell. If it is in doubt: None, and the cells to blame."""
    proofs: dict[str, str] = {}  # for each mark, the first cell that is a number with that mark alone
    for cell, values in numbers.items():
        if len(values) == 1:
            (mark,) = values
            proofs.setdefault(mark, cell)
    if len(proofs) > 1:
        return None, list(proofs.values())
    if proofs:
        (mark,) = proofs
        return mark, []
    # Every cell can be read both ways. Guess the mark that goes with the delimiter, unless a cell has the other one.
    usual, other = (",", ".") if delimiter == ";" else (".", ",")
    for cell in numbers:
        if other in cell:
            return None, [cell]
    return usual, []
