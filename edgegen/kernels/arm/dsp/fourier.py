"""The FFT's stages of radix 4, with a butterfly's eight values and its twiddle factors all in registers."""

from edgegen.kernels.arm.framed import OFFSET_LIMIT, ThumbAssembler
from edgegen.kernels.arm.operands import WORD, Address, OperandShift, Register, on_stack
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.portable.fourier import COMPLEX_BYTES, STAGE_PARAMETERS, FftStep, PortableFft
from edgegen.primitives import IntFourier, fft

DATA, TWIDDLES, COUNTER = "r0", "r1", "r2"
Pair = tuple[Register, Register]  # a real and an imaginary part


class DspFft(PortableFft):
    def stage(self, stage: fft.Stage) -> FftStep:
        leg_bytes = stage.span * COMPLEX_BYTES
        if stage.radix != 4 or stage.span == 1 or 3 * leg_bytes + WORD >= OFFSET_LIMIT:
            return super().stage(stage)
        asm = ThumbAssembler(STAGE_PARAMETERS, self.layer.core)
        with asm.repeat(self.op.fft_length // (4 * stage.span)):
            asm("ldr", TWIDDLES, on_stack("twiddles"))
            asm.constant(COUNTER, stage.span)
            again = asm.label_here()
            _butterfly(asm, leg_bytes)
            asm("subs", COUNTER, 1)
            asm("bne", again.behind)
            asm.advance(DATA, 3 * leg_bytes)
        return FftStep(asm.function("fft_radix4", self.summary(stage)), self.twiddles(stage))


def _butterfly(asm: ThumbAssembler, leg_bytes: int) -> None:
    legs: list[Pair] = [("r3", "r4"), ("r5", "r6"), ("r7", "r8")]
    twiddles, spare = ["r9", "r10", "r11"], "r12"
    for leg, pair in enumerate(legs, start=1):
        for part, register in enumerate(pair):
            asm("ldr", register, Address(DATA, leg * leg_bytes + part * WORD))
    asm("ldr", "lr", Address(DATA))
    for register in twiddles:
        asm("ldr", register, Address(TWIDDLES, WORD, writeback="after"))
    for leg, ((re, im), twiddle) in enumerate(zip(legs, twiddles, strict=True)):
        asm("smulwt", spare, re, twiddle)
        asm("smulwb", re, re, twiddle)
        asm("smlawb", spare, im, twiddle, spare)
        asm("smulwt", im, im, twiddle)
        asm("sub", re, re, im)
        legs[leg], spare = (re, spare), im
    asm("ldr", spare, Address(DATA, WORD))

    asm.comment("The products are negated, so sums and differences swap.")
    (b, c, d), a, half = legs, ("lr", spare), OperandShift("asr", 1)
    for part in range(2):
        asm("add", b[part], b[part], d[part])
        asm("sub", d[part], b[part], d[part], OperandShift("lsl", 1))
        asm("add", twiddles[part], c[part], a[part], half)
        asm("rsb", c[part], c[part], a[part], half)
    even, odd, along, across, result = c, b, twiddles, d, twiddles[2]
    results = [
        (1, 0, "sub", along[0], across[1]),
        (1, 1, "add", along[1], across[0]),
        (2, 0, "add", even[0], odd[0]),
        (2, 1, "add", even[1], odd[1]),
        (3, 0, "add", along[0], across[1]),
        (3, 1, "sub", along[1], across[0]),
        (0, 1, "sub", even[1], odd[1]),
    ]
    for leg, part, mnemonic, *operands in results:
        asm(mnemonic, result, *operands)
        asm("str", result, Address(DATA, leg * leg_bytes + part * WORD))
    asm("sub", result, even[0], odd[0])
    asm("str", result, Address(DATA, COMPLEX_BYTES, writeback="after"))


def fourier(layer: Layer) -> Kernel | None:
    return DspFft(layer, op).kernel() if isinstance(op := layer.node.op, IntFourier) else None
