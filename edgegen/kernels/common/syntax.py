"""Small pieces of C, as text."""

from collections.abc import Iterable

from edgegen.graph import Format
from edgegen.primitives.accumulator import INT32_MAX


def element_type(format: Format) -> str:
    """The type of a tensor's elements in the arena."""
    return "wide_t" if format.is_wide else f"{format.dtype}_t"


def accumulator_type(bound: int) -> str:
    return "int32_t" if bound <= INT32_MAX else "int64_t"


def literal(value: int) -> str:
    if value == -INT32_MAX - 1:
        return "INT32_MIN"
    return str(value) if abs(value) <= INT32_MAX else f"INT64_C({value})"


def affine(terms: Iterable[tuple[str, int]], constant: int = 0) -> str:
    """The sum of each term times its factor, and `constant`, with nothing that is times one or zero."""
    pieces = [(name if abs(by) == 1 else f"{name} * {literal(abs(by))}", by) for name, by in terms if by]
    if constant:
        pieces.append((literal(abs(constant)), constant))
    pieces.sort(key=lambda piece: piece[1] < 0)
    text = "".join(f" {'-' if sign < 0 else '+'} {piece}" for piece, sign in pieces)
    return "0" if not text else text[3:] if text[1] == "+" else f"-{text[3:]}"


def shifted(value: str, shift: int | str) -> str:
    return value if shift == 0 else f"{value if value.isidentifier() else f'({value})'} >> {shift}"


def rounded(value: str, shift: int) -> str:
    """value / 2**shift to the nearest integer, ties upwards."""
    return shifted(f"{value} + {literal(1 << shift - 1)}", shift) if shift else value


def saturated(value: str, format: Format, accumulator: str = "int32_t") -> str:
    clamp = "clamp" if accumulator == "int32_t" else "clamp_long"
    return f"({format.dtype}_t){clamp}({value}, {literal(format.low)}, {literal(format.high)})"
