"""How the sums of a block of filters start from their biases, and end in the result.

Both steps read constants through r1, and change any other low register.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from edgegen.graph import Format
from edgegen.kernels.arm.dsp.assembler import WORD
from edgegen.kernels.arm.thumb.assembler import Assembly, store_of
from edgegen.kernels.arm.thumb.baseline import BaselineAssembly
from edgegen.primitives import IntConv

SUMS = ("r8", "r9", "r10", "r11", "r12", "lr")
LOW = ("r2", "r3", "r4", "r5", "r6", "r7")


def registers(names: Sequence[str]) -> str:
    return "{" + ", ".join(names) + "}"


def load(asm: Assembly, register: str, pointer: str, offset: int, format: Format) -> None:
    """ARMv6-M has no signed load with a fixed offset."""
    size, signed, address = "bh"[format.item_bytes - 1], format.low < 0, f"{register}, [{pointer}, #{offset}]"
    if isinstance(asm, BaselineAssembly):
        asm(f"ldr{size} {address}", *[f"sxt{size} {register}, {register}"] * signed)
    else:
        asm(f"ldr{'s' * signed}{size} {address}")


@dataclass
class Sums:
    asm: Assembly
    op: IntConv
    formats: list[Format]  # of the operands, and then of the result
    width: int

    def start(self) -> None:
        sums = SUMS[: self.width]
        if isinstance(self.asm, BaselineAssembly):
            self.asm(f"ldm r1!, {registers(LOW[: self.width])}")
            self.asm(*(f"mov {total}, {bias}" for total, bias in zip(sums, LOW, strict=False)))
        else:  # a list of one high register is not allowed
            self.asm(f"ldm r1!, {registers(sums)}" if self.width > 1 else f"ldr {sums[0]}, [r1], #{WORD}")

    def finish(self) -> None:
        asm, result, sums = self.asm, self.formats[-1], SUMS[: self.width]
        if self.op.residual_gain is not None:
            asm("ldr r0, [sp, #@residual]")
            for index, total in enumerate(sums):
                load(asm, "r2", "r0", index * self.formats[1].item_bytes, self.formats[1])
                asm("ldm r1!, {r3}", "muls r2, r3, r2", f"add {total}, r2")
            asm(f"adds r0, #{self.width * self.formats[1].item_bytes}", "str r0, [sp, #@residual]")
        self._prepare_stores()
        for index, total in enumerate(sums):
            if self.op.shift.ndim:
                asm("ldm r1!, {r3}", f"mov r2, {total}", "asrs r2, r3")
                asm.saturate("r2", "r2", 0, result, "r4")
            else:
                asm.saturate("r2", total, int(self.op.shift), result, "r4")
            asm(f"{store_of(result)} r2, [r0, #{index * result.item_bytes}]")
        asm(f"adds r0, #{self.width * result.item_bytes}", "str r0, [sp, #@y]")

    def _prepare_stores(self) -> None:
        self.asm("ldr r0, [sp, #@y]")
        if isinstance(self.asm, BaselineAssembly):
            self.asm.limit("r4", self.formats[-1])


class LongSums(Sums):
    """The registers hold one part of a cut sum, and 64-bit totals lie on the stack."""

    def start(self) -> None:
        self.asm(f"add r2, sp, #{self.asm.local('totals', 2 * self.width)}")
        self.asm(*["ldm r1!, {r4, r5}", "stm r2!, {r4, r5}"] * self.width)
        self._clear()

    def end_part(self) -> None:
        """Keeps r0 too."""
        self.asm("add r2, sp, #@totals", "movs r3, r2")
        for part in SUMS[: self.width]:
            self.asm("ldm r2!, {r4, r5}", f"mov r6, {part}", "asrs r7, r6, #31")
            self.asm("adds r4, r6", "adcs r5, r7", "stm r3!, {r4, r5}")
        self._clear()

    def finish(self) -> None:
        asm, result, shift = self.asm, self.formats[-1], int(self.op.shift)
        asm("add r7, sp, #@totals")
        with asm.repeat(self.width):
            asm("ldm r7!, {r5, r6}")
            if self.op.residual_gain is not None:
                self._add_residual()
            if shift:
                asm(f"lsrs r5, #{shift}", f"lsls r2, r6, #{8 * WORD - shift}", "orrs r5, r2", f"asrs r6, #{shift}")
            # What does not fit 32 bits becomes the end of int32 that has its sign.
            fits = asm.label()
            asm("asrs r2, r5, #31", "cmp r2, r6", f"beq {fits}f", "asrs r6, #31")
            asm.constant("r5", (1 << 31) - 1)
            asm("eors r5, r6", f"{fits}:")
            self._prepare_stores()
            asm.saturate("r5", "r5", 0, result, "r4")
            asm(f"{store_of(result)} r5, [r0]", f"adds r0, #{result.item_bytes}", "str r0, [sp, #@y]")

    def _add_residual(self) -> None:
        """The gain is taken in two halves, so that each product fits 32 bits."""
        asm = self.asm
        asm("ldr r0, [sp, #@residual]")
        load(asm, "r2", "r0", 0, self.formats[1])
        asm(f"adds r0, #{self.formats[1].item_bytes}", "str r0, [sp, #@residual]", "ldm r1!, {r4}")
        asm("uxth r3, r4", "muls r3, r2, r3", "asrs r0, r3, #31", "adds r5, r3", "adcs r6, r0")
        asm("asrs r4, #16", "muls r4, r2, r4", "lsls r3, r4, #16", "asrs r4, #16", "adds r5, r3", "adcs r6, r4")

    def _clear(self) -> None:
        self.asm("movs r2, #0", *(f"mov {part}, r2" for part in SUMS[: self.width]))
