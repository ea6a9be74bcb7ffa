"""How the sums of a block of filters start from their biases, and end in the result.

Both steps read constants through r1, and change any other low register.
"""

from dataclasses import dataclass

from edgegen.graph import Format
from edgegen.kernels.arm.framed import ThumbAssembler
from edgegen.kernels.arm.opcodes import STORES
from edgegen.kernels.arm.operands import WORD, Address, Advancing, Register, RegisterList, Slot, on_stack
from edgegen.kernels.arm.thumb.baseline import BaselineAssembler
from edgegen.primitives import IntConv

SUMS = ("r8", "r9", "r10", "r11", "r12", "lr")
LOW = ("r2", "r3", "r4", "r5", "r6", "r7")
CONSTANTS = Advancing("r1")


def load(asm: ThumbAssembler, register: Register, address: Address, format: Format) -> None:
    """ARMv6-M has no signed load with a fixed offset."""
    size = "b" if format.item_bytes == 1 else "h"
    if format.low >= 0:
        asm(f"ldr{size}", register, address)
    elif isinstance(asm, BaselineAssembler):
        asm(f"ldr{size}", register, address)
        asm(f"sxt{size}", register, register)
    else:
        asm(f"ldrs{size}", register, address)


@dataclass
class Sums:
    asm: ThumbAssembler
    op: IntConv
    formats: list[Format]  # of the operands, and then of the result
    width: int

    def start(self) -> None:
        asm, sums = self.asm, SUMS[: self.width]
        if isinstance(asm, BaselineAssembler):
            asm("ldm", CONSTANTS, RegisterList(*LOW[: self.width]))
            for total, bias in zip(sums, LOW, strict=False):
                asm("mov", total, bias)
        elif self.width > 1:
            asm("ldm", CONSTANTS, RegisterList(*sums))
        else:  # a list of one high register is not allowed
            asm("ldr", sums[0], Address(CONSTANTS.base, WORD, writeback="after"))

    def finish(self) -> None:
        asm, result, sums = self.asm, self.formats[-1], SUMS[: self.width]
        if self.op.residual_gain is not None:
            asm("ldr", "r0", on_stack("residual"))
            for index, total in enumerate(sums):
                load(asm, "r2", Address("r0", index * self.formats[1].item_bytes), self.formats[1])
                asm("ldm", CONSTANTS, RegisterList("r3"))
                asm("muls", "r2", "r3", "r2")
                asm("add", total, "r2")
            self._put_back("residual", self.width * self.formats[1].item_bytes)
        self._prepare_stores()
        for index, total in enumerate(sums):
            if self.op.shift.ndim or "shift" in asm.parameters:
                if self.op.shift.ndim:
                    asm("ldm", CONSTANTS, RegisterList("r3"))
                else:
                    asm("ldr", "r3", on_stack("shift"))
                asm("mov", "r2", total)
                asm("asrs", "r2", "r3")
                asm.saturate("r2", "r2", 0, result, "r4")
            else:
                asm.saturate("r2", total, int(self.op.shift), result, "r4")
            asm(STORES[result.dtype], "r2", Address("r0", index * result.item_bytes))
        self._put_back("y", self.width * result.item_bytes)

    def _prepare_stores(self) -> None:
        self.asm("ldr", "r0", on_stack("y"))
        if isinstance(self.asm, BaselineAssembler):
            self.asm.limit("r4", self.formats[-1])

    def _put_back(self, pointer: str, distance: int) -> None:
        """Moves the pointer that is in r0 on, and stores it in its slot."""
        self.asm("adds", "r0", distance)
        self.asm("str", "r0", on_stack(pointer))


class LongSums(Sums):
    """The registers hold one part of a cut sum, and 64-bit totals lie on the stack."""

    def start(self) -> None:
        self.asm("add", "r2", "sp", self.asm.local("totals", 2 * self.width))
        for _ in range(self.width):
            self.asm("ldm", CONSTANTS, RegisterList("r4", "r5"))
            self.asm("stm", Advancing("r2"), RegisterList("r4", "r5"))
        self._clear()

    def end_part(self) -> None:
        """Keeps r0 too."""
        asm = self.asm
        asm("add", "r2", "sp", Slot("totals"))
        asm("movs", "r3", "r2")
        for part in SUMS[: self.width]:
            asm("ldm", Advancing("r2"), RegisterList("r4", "r5"))
            asm("mov", "r6", part)
            asm("asrs", "r7", "r6", 31)
            asm("adds", "r4", "r6")
            asm("adcs", "r5", "r7")
            asm("stm", Advancing("r3"), RegisterList("r4", "r5"))
        self._clear()

    def finish(self) -> None:
        asm, result, shift, low, high = self.asm, self.formats[-1], int(self.op.shift), "r5", "r6"
        asm("add", "r7", "sp", Slot("totals"))
        with asm.repeat(self.width):
            asm("ldm", Advancing("r7"), RegisterList(low, high))
            if self.op.residual_gain is not None:
                self._add_residual(low, high)
            if shift:
                asm("lsrs", low, shift)
                asm("lsls", "r2", high, 8 * WORD - shift)
                asm("orrs", low, "r2")
                asm("asrs", high, shift)
            # What does not fit 32 bits becomes the end of int32 that has its sign.
            fits = asm.new_label()
            asm("asrs", "r2", low, 31)
            asm("cmp", "r2", high)
            asm("beq", fits.ahead)
            asm("asrs", high, 31)
            asm.constant(low, (1 << 31) - 1)
            asm("eors", low, high)
            asm.emit(fits)
            self._prepare_stores()
            asm.saturate(low, low, 0, result, "r4")
            asm(STORES[result.dtype], low, Address("r0"))
            self._put_back("y", result.item_bytes)

    def _add_residual(self, low: Register, high: Register) -> None:
        """The gain is taken in two halves, so that each product fits 32 bits."""
        asm, value, gain = self.asm, "r2", "r4"
        asm("ldr", "r0", on_stack("residual"))
        load(asm, value, Address("r0", 0), self.formats[1])
        self._put_back("residual", self.formats[1].item_bytes)
        asm("ldm", CONSTANTS, RegisterList(gain))
        asm("uxth", "r3", gain)
        asm("muls", "r3", value, "r3")
        asm("asrs", "r0", "r3", 31)
        asm("adds", low, "r3")
        asm("adcs", high, "r0")
        asm("asrs", gain, 16)
        asm("muls", gain, value, gain)
        asm("lsls", "r3", gain, 16)
        asm("asrs", gain, 16)
        asm("adds", low, "r3")
        asm("adcs", high, gain)

    def _clear(self) -> None:
        self.asm("movs", "r2", 0)
        for part in SUMS[: self.width]:
            self.asm("mov", part, "r2")
