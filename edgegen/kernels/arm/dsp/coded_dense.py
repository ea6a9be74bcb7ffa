"""The sums of a dense layer's codes. One AND with a shifted operand brings out two codes, ready for SMLAD."""

from collections.abc import Sequence

from edgegen.kernels.arm.code_sums import CODES, CodeSums, X
from edgegen.kernels.arm.dsp.saturation import saturating_shift
from edgegen.kernels.arm.framed import ThumbAssembler
from edgegen.kernels.arm.operands import WORD, Address, Operand, OperandShift, Register, on_stack
from edgegen.kernels.common import dense
from edgegen.kernels.common.fields import Field, FieldLayout
from edgegen.kernels.common.kernel import Kernel, Layer

ITEM, HALF, BOTH_HALVES = 2, 16, 0x10001  # the bytes of an input; the bits of a cell
T, MASK = "r3", "r0"
REGISTERS = (
    "lr",
    "r12",
    "r11",
    "r10",
    "r9",
    "r8",
    "r6",
    "r5",
    "r4",
    "r2",
)  # for the sums, and the rest for loads
WIDEST, WIDEST_RUNNING_ON = 8, 6  # fields that run on need a second cell and a second temporary

Word = tuple[Register, int]  # a pointer, and the index of a word from where the pointer stood


def coded_dense(layer: Layer) -> Kernel | None:
    return dense.coded_dense(
        layer,
        _layout,
        lambda layout, terms: _DspSums(layout, terms, layer.core).function(),
        "sum_of_values",
        saturating_shift,
    )


def _layout(bits: int, filters: int) -> FieldLayout:
    return FieldLayout.best(bits, filters, WIDEST if bits <= 4 else WIDEST_RUNNING_ON, lanes=2)


class _FramedDsp(ThumbAssembler):
    instruction_set = "dsp"


class _DspSums(CodeSums):
    """A mask costs nothing on top of a shift. So only the lowest field goes without, if the sign bit is clear."""

    sums = REGISTERS

    def __init__(self, layout: FieldLayout, terms: int, core: str | None) -> None:
        super().__init__(_FramedDsp(dense.SUMS_PARAMETERS, core), layout, terms)
        self._free = list(REGISTERS[layout.filters :])
        self._carry = "" if layout.fields_a_cell else self._free.pop()
        self._takes_whole_cell = layout.is_stacked and HALF % layout.bits > 0
        self.most_fields = 48 if layout.fields_a_cell else 24
        self._held: dict[Word, Register] = {}

    def prepare(self) -> None:
        self.asm.constant(MASK, BOTH_HALVES * ((1 << self.layout.bits) - 1))

    def loop(self, total: int) -> None:
        """No register is left to count in. So the last loads of a trip also fetch the inputs' end, to compare with.

        Nor must the trips divide the terms. They are as long as they may be, and the first is entered part way.
        """
        asm, layout = self.asm, self.layout
        longest = min(layout.most_trip_terms(self.most_fields), total)
        first, end, entry = total % longest or longest, on_stack(asm.local("end")), asm.new_label()
        asm("mov", T, X)
        asm.advance(T, ITEM * total)
        asm("str", T, end)
        if first < longest:
            asm("b", entry.ahead)
        again = asm.label_here()
        if first < longest:
            self.add_terms(longest - first)
            asm.emit(entry)
        self.add_terms(first, end)
        asm("bne", again.behind)

    def add_terms(self, terms: int, end: Address | None = None) -> None:
        fields = self.layout.fields(terms)
        needs = [[(X, f.step), *((CODES, f.cell + more) for more in range(1 + bool(f.carried)))] for f in fields]
        for index, field in enumerate(fields):
            ahead = list(dict.fromkeys(word for each in needs[index:] for word in each))
            self._free += [self._held.pop(word) for word in list(self._held) if word not in ahead]
            if not self._held.keys() >= set(needs[index]):
                words = [word for word in ahead if word not in self._held][: len(self._free)]
                is_last = (X, fields[-1].step) in words
                if end and is_last:
                    self.asm("ldr", T, end)
                self._load(words, terms)
                if end and is_last:
                    self.asm("cmp", X, T)
            x, *cells = (self._held[word] for word in needs[index])
            total = self.sums[field.filter]
            self.asm("smlad", total, x, self._codes(field, *cells), total)
        self._free += self._held.values()
        self._held.clear()

    def _load(self, words: Sequence[Word], terms: int) -> None:
        """All together, since a load after a load takes a cycle less. Each pointer moves in its last load."""
        for pointer in (X, CODES):
            own = [word for word in words if word[0] == pointer]
            for index, word in reversed(list(enumerate(own))):
                self._held[word] = register = self._free.pop()
                address = (
                    Address(pointer, WORD * index) if index else Address(pointer, WORD * len(own), writeback="after")
                )
                is_single = word == (X, terms // 2)  # the last of an odd number of inputs
                self.asm("ldrh" if is_single else "ldr", register, address)

    def _codes(self, field: Field, cell: Register, next_cell: Register = "") -> Register:
        if self._takes_whole_cell and not field.shift:
            return cell
        if field.carried:
            self._keep(T, cell, range(field.shift, HALF))
            self._keep(self._carry, next_cell, range(field.carried))
            self.asm("lsr", T, T, field.shift)
            self.asm("orr", T, T, self._carry, OperandShift("lsl", HALF - field.shift))
        else:
            shift: list[Operand] = [OperandShift("lsr", field.shift)] if field.shift else []
            self.asm("and", T, MASK, cell, *shift)
        return T

    def _keep(self, result: Register, cell: Register, bits: range) -> None:
        """These bits of each half, which lie at one of its ends. An immediate spans just one byte of each half."""
        mask = (1 << bits.stop) - (1 << bits.start)
        mnemonic, mask = ("and", mask) if len(bits) <= 8 else ("bic", mask ^ (1 << HALF) - 1)
        self.asm(mnemonic, result, cell, BOTH_HALVES * mask)

    def store(self, pointer: Register) -> None:
        layout = self.layout
        for filter, total in enumerate(self.sums):
            above = (
                range(1, layout.fields_a_cell) if self._takes_whole_cell and filter % layout.fields_a_cell == 0 else []
            )
            for place in above:
                self.asm("sub", total, total, self.sums[filter + place], OperandShift("lsl", place * layout.bits))
        for filter, total in enumerate(self.sums):
            self.asm("str", total, Address(pointer, WORD * filter))
