"""Collects the instructions of one function, and writes them as C. Each family of kernels builds on this."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from edgegen.graph import WIDE_BITS, Format
from edgegen.kernels.arm.code_size import longest_inner_loop, thumb2_bytes
from edgegen.kernels.arm.instructions import Instruction, masked
from edgegen.kernels.arm.listing import Comment, Item, listing_lines
from edgegen.kernels.arm.operands import Address, Label, Operand, Register, Slot
from edgegen.kernels.arm.reordering import reordered
from edgegen.kernels.common.kernel import Code, Kernel, Layer, shared_function


class DoesNotFit(Exception):
    """A layer's sizes do not fit the registers, the instructions' immediate fields or an inner loop."""


def if_it_fits(layer: Layer, makers: Mapping[type, Callable[[Layer, Any], Kernel | None]]) -> Kernel | None:
    """The kernel from the maker for the layer's operation, if there is one and the layer fits it."""
    with suppress(DoesNotFit):
        if make := makers.get(type(layer.node.op)):
            return make(layer, layer.node.op)
    return None


def add_immediates(value: int) -> Iterator[int]:
    """Parts of `value` that each fit an ADD: twelve bits, or any eight that are adjacent."""
    while value:
        dropped = 0 if value < 1 << 12 else value.bit_length() - 8
        yield (piece := value >> dropped << dropped)
        value -= piece


@dataclass(frozen=True)
class Saturation:
    """SSAT or USAT to the narrowest range that holds a format's, and the bounds that remain to be enforced."""

    mnemonic: str
    width: int
    limits: list[tuple[int, bool]]  # each bound, and whether it is the upper one

    @staticmethod
    def of(format: Format) -> Saturation:
        bits = min(max(format.high, ~format.low, 0).bit_length(), WIDE_BITS)
        mnemonic, width, lowest = ("ssat", bits + 1, -(1 << bits)) if format.low < 0 else ("usat", bits, 0)
        bounds = [(format.low, lowest, False), (format.high, (1 << bits) - 1, True)]
        return Saturation(
            mnemonic, width, [(bound, is_upper) for bound, reached, is_upper in bounds if bound != reached]
        )


@dataclass(frozen=True)
class Advance:
    """Moves a pointer. It stays open until the function is complete, so that a later move can be added to it.

    With an `access`, which is a load or a store without its address, the move is that access's post-increment.
    """

    pointer: Register
    amount: int
    access: Instruction | None = None
    post_increments: range = range(0)  # that the access can encode
    is_masked: bool = False


class Assembler:
    """`asm("add", "r0", "r1", 4)` appends `add r0, r1, #4`."""

    instruction_set: str  # which starts its functions' names

    def __init__(self, core: str | None = None) -> None:
        """With a `core`, the instructions are put in the order that suits it."""
        self.core = core
        self._items: list[Item | Advance] = []
        self._label_numbers = count(1)

    def __call__(self, mnemonic: str, *operands: Operand) -> None:
        self._items.append(Instruction(mnemonic, *operands))

    def emit(self, *items: Item | Advance) -> None:
        self._items += items

    def comment(self, text: str) -> None:
        self.emit(Comment(text))

    def new_label(self) -> Label:
        return Label(next(self._label_numbers))

    def label_here(self) -> Label:
        self.emit(label := self.new_label())
        return label

    def constant(self, register: Register, value: int) -> None:
        self.emit(*self._constant(register, value))

    @property
    def longest_inner_loop(self) -> int:
        """A bound on its bytes."""
        return longest_inner_loop(self._lines(self._items), self._most_bytes)

    def _most_bytes(self, instruction: Instruction) -> int:
        return thumb2_bytes(instruction)

    def _constant(self, register: Register, value: int) -> list[Instruction]:
        upper, lower = divmod(value % (1 << 32), 1 << 16)
        halves = [Instruction("movw", register, lower), Instruction("movt", register, upper)]
        return halves if upper else halves[:1]

    def _addition(self, register: Register, amount: int) -> list[Instruction]:
        # clang 9 takes an immediate of twelve bits only if both registers are written out.
        return [Instruction("add" if amount > 0 else "sub", register, register, x) for x in add_immediates(abs(amount))]

    def _lines(self, items: Sequence[Item | Advance]) -> list[Item]:
        """With each Advance turned into instructions."""
        lines: list[Item] = []
        for item in items:
            if not isinstance(item, Advance):
                lines.append(item)
            elif item.access:
                address = (
                    Address(item.pointer, item.amount, writeback="after") if item.amount else Address(item.pointer)
                )
                lines.append(masked(item.access.at(address)) if item.is_masked else item.access.at(address))
            else:
                lines += self._addition(item.pointer, item.amount)
        return lines

    def _as_c(
        self, stem: str, summary: str, parameters: Mapping[str, str], lines: Sequence[Item], slots: Mapping[Slot, int]
    ) -> Code:
        """`parameters` gives the C type of each, ending in a space or a star."""
        lines = list(reordered(lines, self.core)) if self.core else lines
        name, listing = f"{self.instruction_set}_{stem}", listing_lines(lines, slots)
        return shared_function(name, "kernels/assembly.c", summary=summary, parameters=parameters, lines=listing)
