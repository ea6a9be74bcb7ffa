"""The sums of a dense layer's codes, eight terms at a time. Widths that divide a byte have bytes as their cells."""

from edgegen.kernels.arm.code_sums import CODES, CodeSums, X
from edgegen.kernels.arm.dsp.saturation import saturating_shift
from edgegen.kernels.arm.helium.assembler import LANES, HeliumAssembler
from edgegen.kernels.arm.operands import Register
from edgegen.kernels.common import dense
from edgegen.kernels.common.fields import Field, FieldLayout
from edgegen.kernels.common.kernel import Kernel, Layer

SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12")  # a dot product adds to an even register
INPUTS, CELLS, MASK, CARRY = "q0", ("q1", "q2"), "q5", "q6"
CODE_VECTORS = ("q3", "q4")  # taken in turn, so that a shift need not wait for the product before it


def coded_dense(layer: Layer) -> Kernel | None:
    return dense.coded_dense(
        layer, _layout, lambda *sizes: _HeliumSums(*sizes).function(), "sum_of_values", saturating_shift
    )


def _layout(bits: int, filters: int) -> FieldLayout:
    return FieldLayout.best(bits, filters, len(SUMS), LANES, cell_bits=16 if 8 % bits else 8)


class _HeliumSums(CodeSums):
    asm: HeliumAssembler
    sums, most_fields = SUMS, 16

    def __init__(self, layout: FieldLayout, terms: int) -> None:
        super().__init__(HeliumAssembler(dense.SUMS_PARAMETERS, "r3", ("r5",)), layout, terms)

    def prepare(self) -> None:
        if self.terms % LANES:
            self.asm.mask(range(self.terms % LANES), LANES)
        if not self.layout.is_stacked:
            self.asm.fill(MASK, (1 << self.layout.bits) - 1, LANES)

    def add_terms(self, terms: int) -> None:
        asm, loaded = self.asm, 0
        for index, field in enumerate(self.layout.fields(terms)):
            while loaded <= field.cell + bool(field.carried):
                asm.load(CELLS[loaded % 2], CODES, f"uint{self.layout.cell_bits}", LANES)
                loaded += 1
            codes = self._codes(field, CODE_VECTORS[index % 2])
            if field.filter == 0:
                asm.load(INPUTS, X, "int16", LANES, masked=(field.step + 1) * LANES > terms)
            asm("vmladava.s16", self.sums[field.filter], INPUTS, codes)

    def _codes(self, field: Field, spare: Register) -> Register:
        asm, layout, codes = self.asm, self.layout, CELLS[field.cell % 2]
        if field.shift:
            asm("vshr.u16", spare, codes, field.shift)
            codes = spare
        if field.carried:
            asm("vshl.i16", CARRY, CELLS[1 - field.cell % 2], layout.bits - field.carried)
            asm("veor", spare, spare, CARRY)
        if not layout.is_stacked:
            asm("vand", spare, codes, MASK)
            codes = spare
        return codes
