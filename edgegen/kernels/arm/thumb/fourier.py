"""The FFT's stages of radix 4 on ARMv6-M.

With only eight registers, each group of butterflies takes two loops: first the twiddle factors, and then the sums.
"""

from edgegen.kernels.arm.operands import WORD, Address, Advancing, Register, RegisterList
from edgegen.kernels.arm.thumb.baseline import BaselineAssembler
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.portable.fourier import COMPLEX_BYTES, STAGE_PARAMETERS, FftStep, PortableFft
from edgegen.primitives import IntFourier, fft

GROUP, TWIDDLES, END, FIRST_TWIDDLE, LEG_BYTES = "r11", "r8", "r10", "r12", "lr"


class BaselineFft(PortableFft):
    def stage(self, stage: fft.Stage) -> FftStep:
        if stage.radix != 4 or stage.span == 1:
            return super().stage(stage)
        asm = BaselineAssembler(STAGE_PARAMETERS)
        asm("mov", GROUP, "r0")
        asm("mov", FIRST_TWIDDLE, "r1")
        asm.constant("r2", stage.span * COMPLEX_BYTES)
        asm("mov", LEG_BYTES, "r2")
        with asm.repeat(self.op.fft_length // (4 * stage.span)):
            _twiddle_legs(asm)
            _add_legs(asm)
        by_leg = self.layer.constant(f"twiddles{stage.span}_by_leg", stage.twiddles.swapaxes(0, 1), "int16")
        return FftStep(asm.function("fft_radix4", self.summary(stage)), (by_leg,))


def _twiddle_legs(asm: BaselineAssembler) -> None:
    """Multiplies all legs but the first in place. Each product is two of 16 by 16 bits."""
    asm("mov", "r0", LEG_BYTES)
    asm("lsls", "r1", "r0", 2)
    asm("add", "r0", GROUP)
    asm("add", "r1", GROUP)
    asm("mov", END, "r1")
    asm("mov", TWIDDLES, FIRST_TWIDDLE)
    again = asm.label_here()
    cos, re, im, sin, re_low, im_low, spare = (f"r{number}" for number in range(1, 8))
    asm("mov", cos, TWIDDLES)
    asm("ldm", Advancing(cos), RegisterList(sin))
    asm("mov", TWIDDLES, cos)
    asm("sxth", cos, sin)
    asm("asrs", sin, 16)
    for offset, upper, lower in ((0, re, re_low), (WORD, im, im_low)):
        asm("ldr", upper, Address("r0", offset))
        asm("uxth", lower, upper)
        asm("asrs", upper, 16)

    def product(result: Register, factor: Register, lower: Register, by: Register) -> None:
        asm("muls", lower, by, lower)
        asm("asrs", lower, 16)
        asm("muls", result, factor, result)
        asm("adds", result, lower)

    asm("mov", "r9", re)
    asm("movs", spare, re_low)
    product(re, cos, spare, cos)
    asm("mov", spare, "r9")
    product(spare, sin, re_low, sin)
    asm("movs", re_low, im_low)
    asm("muls", re_low, sin, re_low)
    asm("asrs", re_low, 16)
    asm("muls", sin, im, sin)
    asm("subs", re, re_low)
    asm("subs", re, sin)
    product(im, cos, im_low, cos)
    asm("adds", im, spare)
    asm("stm", Advancing("r0"), RegisterList(re, im))
    asm("cmp", "r0", END)
    asm("bne", again.behind)


def _add_legs(asm: BaselineAssembler) -> None:
    """The products are negated, so sums and differences swap."""
    first, third, to_next = "r0", "r1", ("r2", "r3")  # the last are offsets to the parts of the leg after either
    asm("mov", first, GROUP)
    asm("mov", GROUP, END)
    asm("mov", to_next[0], LEG_BYTES)
    asm("adds", to_next[1], to_next[0], WORD)
    asm("adds", third, first, to_next[0])
    asm("mov", END, third)
    asm("adds", third, to_next[0])
    again = asm.label_here()
    for part, along in enumerate(("r8", "r9")):
        asm("ldr", "r4", Address(first, part * WORD))
        asm("ldr", "r5", Address(third, part * WORD))
        asm("asrs", "r4", 1)
        asm("adds", "r6", "r4", "r5")
        asm("mov", along, "r6")
        asm("subs", "r4", "r5")
        asm("ldr", "r5", Address(first, to_next[part]))
        asm("ldr", "r6", Address(third, to_next[part]))
        asm("adds", "r5", "r6")
        asm("subs", "r4", "r5")
        asm("str", "r4", Address(first, part * WORD))
        asm("adds", "r4", "r5")
        asm("adds", "r4", "r5")
        asm("str", "r4", Address(third, part * WORD))
        asm("subs", "r5", "r6")
        asm("subs", ("r7", "r6")[part], "r5", "r6")
    for part, along, across, mnemonics in ((0, "r8", "r6", ("subs", "adds")), (1, "r9", "r7", ("adds", "subs"))):
        asm("mov", "r4", along)
        for pointer, mnemonic in zip((first, third), mnemonics, strict=True):
            asm(mnemonic, "r5", "r4", across)
            asm("str", "r5", Address(pointer, to_next[part]))
    asm("adds", first, COMPLEX_BYTES)
    asm("adds", third, COMPLEX_BYTES)
    asm("cmp", first, END)
    asm("bne", again.behind)


def fourier(layer: Layer) -> Kernel | None:
    return BaselineFft(layer, op).kernel() if isinstance(op := layer.node.op, IntFourier) else None
