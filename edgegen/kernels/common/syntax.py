"""Small pieces of C, as text. As MISRA C asks, brackets show the order of operations, and none is idle, as `* 1` is."""

from collections.abc import Iterable
from itertools import accumulate

from edgegen.graph import Format
from edgegen.primitives.accumulator import INT32_MAX
from edgegen.resources import template_function


def element_type(format: Format) -> str:
    """The type of a tensor's elements in the arena."""
    return "wide_t" if format.is_wide else f"{format.dtype}_t"


def accumulator_type(bound: int) -> str:
    return "int32_t" if bound <= INT32_MAX else "int64_t"


def literal(value: int) -> str:
    if value == -INT32_MAX - 1:
        return "INT32_MIN"
    return str(value) if abs(value) <= INT32_MAX else f"INT64_C({value})"


@template_function
def grouped(value: str | int) -> str:
    """`value` as an operand: in brackets if it has a space, and so a binary operator, outside any."""
    text = str(value)
    depths = accumulate((each in "([") - (each in ")]") for each in text)
    return f"({text})" if (" ", 0) in zip(text, depths, strict=True) else text


@template_function
def affine(terms: Iterable[tuple[str, int]], constant: int = 0) -> str:
    """The sum of each term times its factor, and `constant`, with nothing that is times one or zero."""
    pieces = [(name if abs(by) == 1 else f"{grouped(name)} * {literal(abs(by))}", by) for name, by in terms if by]
    if constant:
        pieces.append((literal(abs(constant)), constant))
    pieces.sort(key=lambda piece: piece[1] < 0)
    if len(pieces) == 1 and pieces[0][1] > 0:
        return pieces[0][0]
    text = "".join(f" {'-' if sign < 0 else '+'} {grouped(piece)}" for piece, sign in pieces)
    return "0" if not text else text[3:] if text[1] == "+" else f"-{text[3:]}"


@template_function
def multiple(value: str, factor: int) -> str:
    """`value` times `factor`, as an operand."""
    return grouped(affine([(value, factor)]))


@template_function
def address(array: str, terms: Iterable[tuple[str, int]], constant: int = 0) -> str:
    """Of the element whose index `affine` gives."""
    index = affine(terms, constant)
    return array if index == "0" else f"&{array}[{index}]"


@template_function
def copy(target: str, source: str, count: int | str, function: str = "memcpy") -> str:
    """The statement that copies so many elements of the type of the layer's result."""
    factor = f"{count}u * " if str(count).isdigit() else f"(size_t){grouped(count)} * "
    return f"(void){function}({target}, {source}, {'' if str(count) == '1' else factor}sizeof *y);"


@template_function
def shifted(value: str, shift: int | str) -> str:
    return value if shift == 0 else f"{grouped(value)} >> {shift}"


def rounded(value: str, shift: int) -> str:
    """value / 2**shift to the nearest integer, ties upwards."""
    return shifted(affine([(value, 1)], 1 << shift - 1), shift) if shift else value


def saturated(value: str, format: Format, accumulator: str = "int32_t") -> str:
    clamp = "clamp" if accumulator == "int32_t" else "clamp_long"
    return f"({format.dtype}_t){clamp}({value}, {literal(format.low)}, {literal(format.high)})"
