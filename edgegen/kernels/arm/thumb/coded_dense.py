"""The sums of a dense layer's codes, a term at a time. Most widths take a shift, a product and an addition each."""

from functools import partial

from edgegen.graph import NARROW_BITS, Format
from edgegen.kernels.arm.code_sums import CODES, CodeSums, X
from edgegen.kernels.arm.framed import ThumbAssembler
from edgegen.kernels.arm.operands import WORD, Address, Register
from edgegen.kernels.arm.thumb.sums import load
from edgegen.kernels.common import dense
from edgegen.kernels.common.fields import Field, FieldLayout
from edgegen.kernels.common.kernel import Code, Kernel, Layer

VALUE, T, CELLS = "r2", "r3", ("r4", "r5")
SUMS = ("r8", "r9", "r10", "r11", "r12", "lr", "r6", "r0")
ITEM, REGISTER_BITS = 2, 32  # the bytes of an input or a cell


def coded_dense(layer: Layer, assembler: type[ThumbAssembler]) -> Kernel | None:
    def sums(layout: FieldLayout, terms: int) -> Code:
        return _ThumbSums(assembler(dense.SUMS_PARAMETERS), layout, terms).function()

    return dense.coded_dense(layer, partial(FieldLayout.best, widest=len(SUMS), lanes=1), sums)


class _ThumbSums(CodeSums):
    sums, most_fields = SUMS, 32

    def prepare(self) -> None:
        pass

    def clear(self) -> None:
        self.asm("movs", T, 0)
        for total in self.sums:
            self.asm("mov", total, T)

    def add_terms(self, terms: int) -> None:
        asm, loaded, passed = self.asm, 0, 0
        for field in self.layout.fields(terms):
            if field.filter == 0:
                load(asm, VALUE, Address(X, ITEM * field.step), Format.of(0, NARROW_BITS))
            while loaded <= field.cell + bool(field.carried):
                if loaded - passed == 32:  # as far as a load can reach
                    asm.advance(CODES, ITEM * (loaded - passed))
                    passed = loaded
                asm("ldrh", CELLS[loaded % 2], Address(CODES, ITEM * (loaded - passed)))
                loaded += 1
            self._code(field, CELLS[field.cell % 2], CELLS[1 - field.cell % 2])
            asm("muls", T, VALUE, T)
            asm("add", self.sums[field.filter], T)
        asm.advance(X, ITEM * terms)
        asm.advance(CODES, ITEM * (loaded - passed))

    def _code(self, field: Field, cell: Register, next_cell: Register) -> None:
        """Leaves it in T."""
        asm, bits = self.asm, self.layout.bits
        if field.carried:
            asm("lsrs", T, cell, field.shift)
            asm("lsls", cell, next_cell, REGISTER_BITS - field.carried)
            asm("lsrs", cell, cell, REGISTER_BITS - bits)
            asm("orrs", T, cell)
        elif not self.layout.is_stacked:
            asm("lsls", T, cell, REGISTER_BITS - field.shift - bits)
            asm("lsrs", T, T, REGISTER_BITS - bits)
        elif field.shift:
            asm("lsrs", T, cell, field.shift)
        else:
            asm("movs", T, cell)

    def store(self, pointer: Register) -> None:
        asm = self.asm
        for filter, total in enumerate(self.sums):
            asm("mov", VALUE, total)
            if filter in self.layout.stacked_filters:
                asm("mov", T, self.sums[filter + 1])
                asm("lsls", T, self.layout.bits)
                asm("subs", VALUE, VALUE, T)
            asm("str", VALUE, Address(pointer, WORD * filter))
