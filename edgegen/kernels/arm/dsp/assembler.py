"""Writes a function in Thumb-2 assembly, and follows where its pointers stand."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from edgegen.kernels.common.kernel import Code, Kernel, Layer, shared_function

WORD = 4
OFFSETS = range(-255, 4096)  # that a load or a store can add to its pointer
WRITEBACK_OFFSETS = range(-255, 256)  # that it can also leave in the pointer
LOW_REGISTERS = tuple(f"r{number}" for number in range(8))  # many instructions are half as long with these
LINES_A_STATEMENT = 80  # keeps each string under the 4,095 characters that C99 promises
_SHORT_LOAD = re.compile(r"ldr r[0-7], \[r[0-7](?:, #(\d+))?\]")
_BACK_BRANCH = re.compile(r"b(?:ne|cc|hi) (\d+)b")


class DoesNotFit(Exception):
    """A layer's sizes do not fit the registers, the instructions' immediate fields or an inner loop."""


def if_it_fits(layer: Layer, makers: Mapping[type, Callable[[Layer, Any], Kernel | None]]) -> Kernel | None:
    """The kernel from the maker for the layer's operation, if there is one and its instructions reach."""
    with suppress(DoesNotFit):
        if make := makers.get(type(layer.node.op)):
            return make(layer, layer.node.op)
    return None


class Assembly:
    """`position` holds each pointer's distance in bytes from the origin that the code's offsets count from."""

    def __init__(self) -> None:
        self.position: dict[str, int] = {}
        self._lines: list[str] = []
        self._labels = count(1)

    def emit(self, *lines: str) -> None:
        self._lines += lines

    def comment(self, text: str) -> None:
        self.emit(f"/* {text} */")

    def new_label(self) -> int:
        """Numeric labels may repeat, as they do when the linker merges two models."""
        return next(self._labels)

    def label_here(self) -> int:
        self.emit(f"{(label := self.new_label())}:")
        return label

    def add(self, register: str, amount: int) -> None:
        """May change the flags."""
        mnemonic = "add" if amount > 0 else "sub"
        for piece in _immediates(abs(amount)):
            self.emit(f"{mnemonic}{'s' * (piece < 256 and register in LOW_REGISTERS)} {register}, #{piece}")

    def set(self, register: str, value: int) -> None:
        upper, lower = divmod(value % (1 << 32), 1 << 16)
        self.emit(f"movw {register}, #{lower}", *[f"movt {register}, #{upper}"] * bool(upper))

    def move(self, targets: Mapping[str, int]) -> None:
        for pointer, target in targets.items():
            self.add(pointer, target - self.position[pointer])
            self.position[pointer] = target

    def address(self, pointer: str, offset: int, *, stay: bool = False) -> str:
        """With `stay`, the access also leaves the pointer there if it can, which takes no time."""
        distance = offset - self.position[pointer]
        if distance not in OFFSETS:
            raise DoesNotFit
        if stay and distance and distance in WRITEBACK_OFFSETS:
            self.position[pointer] = offset
            return f"[{pointer}, #{distance}]!"
        return f"[{pointer}, #{distance}]" if distance else f"[{pointer}]"

    @contextmanager
    def loop_above(self, counter: str, trips: int, largest: int) -> Iterator[None]:
        """Counts in the top bits of `counter`, up to a carry. A value of at most `largest` below them is kept."""
        unit = 1 << 32 - trips.bit_length()
        if unit <= largest:
            raise DoesNotFit
        self.add(counter, -trips * unit)
        again = self.label_here()
        yield
        self.emit(f"adds {counter}, #{unit}", f"bcc {again}b")

    @contextmanager
    def loop(self, counter: str, trips: int) -> Iterator[None]:
        self.set(counter, trips)
        again = self.label_here()
        yield
        self.emit(f"subs {counter}, #1", f"bne {again}b")

    @property
    def longest_inner_loop(self) -> int:
        """A bound on its bytes."""
        ends = [(index, found[1]) for index, line in enumerate(self._lines) if (found := _BACK_BRANCH.fullmatch(line))]
        loops = [self._lines[self._lines.index(f"{label}:") : end + 1] for end, label in ends]
        inner = (loop for loop in loops if not any(map(_BACK_BRANCH.fullmatch, loop[:-1])))
        return max((sum(map(_most_bytes, loop)) for loop in inner), default=0)

    def function(self, stem: str, summary: str, parameters: Mapping[str, str]) -> Code:
        """`parameters` gives the C type of each, ending in a space or a star."""
        statements: list[list[str]] = [[]]
        for line in self._lines:
            # clang wants an IT and its one or two instructions in one statement.
            if len(last := statements[-1]) >= LINES_A_STATEMENT and not any(x.startswith("it") for x in last[-2:]):
                statements.append([])
            statements[-1].append(line)
        return shared_function(
            stem, "kernels/assembly.c", summary=summary, parameters=parameters, statements=statements
        )


def _immediates(value: int) -> Iterator[int]:
    """Parts of `value` that each fit an ADD: twelve bits, or any eight that are adjacent."""
    while value:
        dropped = 0 if value < 1 << 12 else value.bit_length() - 8
        yield (piece := value >> dropped << dropped)
        value -= piece


def _most_bytes(line: str) -> int:
    if line.endswith((":", "*/")):
        return 0
    offset = int(found[1] or 0) if (found := _SHORT_LOAD.fullmatch(line)) else None
    return 2 if offset in range(0, 32 * WORD, WORD) else 4
