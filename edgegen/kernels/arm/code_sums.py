"""The frame of the Arm functions that sum a dense layer's codes: see `kernels/common/dense.py`."""

from abc import ABC, abstractmethod

from edgegen.kernels.arm.framed import ThumbAssembler
from edgegen.kernels.arm.operands import WORD, Address, OperandShift, Register, Slot, on_stack
from edgegen.kernels.common.fields import FieldLayout
from edgegen.kernels.common.kernel import Code

X, CODES = "r1", "r7"  # odd and low, which suits every instruction set


class CodeSums(ABC):
    """`sums` has a register for each filter of the widest block."""

    sums: tuple[Register, ...]
    most_fields: int  # in a trip of the inner loop

    def __init__(self, asm: ThumbAssembler, layout: FieldLayout, terms: int) -> None:
        self.asm, self.layout, self.terms, self.sums = asm, layout, terms, self.sums[: layout.filters]

    @abstractmethod
    def prepare(self) -> None:
        """Once in a call."""

    @abstractmethod
    def add_terms(self, terms: int) -> None:
        """From the start of a round. Moves both pointers past them."""

    def loop(self, total: int) -> None:
        """Over so many terms, which are whole rounds."""
        unit = self.layout.round_terms
        most = self.layout.most_trip_terms(self.most_fields) // unit
        self.asm.unrolled(total // unit, most, lambda rounds: self.add_terms(rounds * unit))

    def clear(self) -> None:
        for total in self.sums:
            self.asm("mov", total, 0)

    def store(self, pointer: Register) -> None:
        for filter in self.layout.stacked_filters:
            total, above = self.sums[filter : filter + 2]
            self.asm("sub", total, total, above, OperandShift("lsl", self.layout.bits))
        for filter, total in enumerate(self.sums):
            self.asm("str", total, Address(pointer, WORD * filter))

    def function(self) -> Code:
        asm, layout = self.asm, self.layout
        rest = self.terms % layout.round_terms
        asm("ldr", CODES, on_stack("codes"))
        self.prepare()
        with asm.repeat(Slot("blocks")):
            asm("ldr", X, on_stack("x"))
            self.clear()
            if self.terms > rest:
                self.loop(self.terms - rest)
            if rest:
                self.add_terms(rest)
            asm("ldr", X, on_stack("sums"))
            self.store(X)
            asm.advance(X, WORD * layout.filters)
            asm("str", X, on_stack("sums"))
        summary = f"For each block of {layout.filters} filters, the sums of {self.terms} inputs times their codes."
        return asm.function(f"sums_of_{layout.bits}_bits", summary)
