"""The end of a tile: its sums are shifted, saturated and stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import Format
from edgegen.kernels.arm.assembler import DoesNotFit, Saturation
from edgegen.kernels.arm.dsp.assembler import DspAssembler
from edgegen.kernels.arm.dsp.packing import WEIGHTS
from edgegen.kernels.arm.dsp.products import Accumulator
from edgegen.kernels.arm.instructions import Instruction, if_then
from edgegen.kernels.arm.operands import TOP_BIT, WORD, Address, OperandShift, Register, shifted_right
from edgegen.primitives import IntConv

Sums = Sequence[Sequence[Accumulator]]  # by pixel and filter


@dataclass(frozen=True)
class Epilogue:
    result: Format
    shift: int | None  # None if each filter has its own
    is_long: bool  # whether the sums have 64 bits
    pitch: int = 0  # of the result, in elements
    residual: Format | None = None
    residual_pitch: int = 0
    lift: int = 0  # that the biases add to each result: see `lifted`
    saturates: bool = True  # unless no sum can leave the result's format

    def shift_each_filter(self, asm: DspAssembler, sums: Sums, shifts_at: int, spare: Sequence[Register]) -> None:
        if self.is_long:
            raise DoesNotFit
        for start in range(0, len(sums[0]), len(spare)):
            shifts = dict(zip(range(start, len(sums[0])), spare, strict=False))
            for filter, shift in shifts.items():
                asm("ldrb", shift, asm.address(WEIGHTS, shifts_at + filter))
            for filter, shift in shifts.items():
                for (total,) in (pixel[filter] for pixel in sums):
                    asm("asr", total, total, shift)

    def store(
        self,
        asm: DspAssembler,
        sums: Sums,
        y: Register,
        spare: Sequence[Register],
        slots: Sequence[Address | Register] = (),
    ) -> None:
        """Leaves `y` after the first pixel's results. Needs a `spare` register, and two if there are `limits`.

        `slots` hold the `limit_pairs`, if those are not to be built in.
        """
        item, stores = self.result.item_bytes, []
        for pixel, accumulators in enumerate(sums):
            values = [self._saturated(asm, accumulator) for accumulator in accumulators]
            for at in range(0, len(values), WORD // item):
                stores.append((item * (pixel * self.pitch + at), values[at : at + WORD // item]))
        if self.limits:
            self._limit(asm, [values for _, values in stores], spare, slots)
        asm.position[y] = 0
        for offset, (value, *other) in reversed(stores):
            if other and not self.limits:
                asm("pkhbt", spare[0], value, other[0], OperandShift("lsl", 16))
                value = spare[0]
            address = asm.address(y, offset) if offset else Address(y, item * len(sums[0]), writeback="after")
            asm("str" if other or item == WORD else "strh", value, address)

    @property
    def limits(self) -> list[tuple[int, bool]]:
        """The bounds that one saturating instruction cannot enforce, and whether each is the upper one."""
        return Saturation.of(self.result).limits if self.saturates else []

    @property
    def limit_pairs(self) -> list[int]:
        """Each of the `limits` in both halves of a word."""
        return [(self.lift or bound) % (1 << 16) * 0x10001 for bound, _ in self.limits]

    def _limit(
        self,
        asm: DspAssembler,
        pairs: Sequence[Sequence[Register]],
        spare: Sequence[Register],
        slots: Sequence[Address | Register],
    ) -> None:
        """Leaves both values of each pair in its first register."""
        difference, limit = spare[:2]
        if self.result.is_wide:
            for bound, is_upper in self.limits:
                asm.constant(limit, bound)
                for (value,) in pairs:
                    beyond = "gt" if is_upper else "lt"
                    asm.emit(if_then(Instruction("cmp", value, limit), beyond, Instruction("mov", value, limit)))
            return
        for value, *other in pairs:
            if other:
                asm("pkhbt", value, value, other[0], OperandShift("lsl", 16))
        for index, (_, is_upper) in enumerate(self.limits):
            if slots and isinstance(slot := slots[index], str):
                limit = slot
            elif slots:
                asm("ldr", limit, slots[index])
            else:
                asm.constant(limit, self.limit_pairs[index])
            for value, *_ in pairs:
                if self.lift:
                    asm("uqsub16", value, value, limit)
                else:
                    asm("ssub16", difference, value, limit)
                    asm("sel", value, *((limit, value) if is_upper else (value, limit)))

    def _saturated(self, asm: DspAssembler, accumulator: Accumulator) -> Register:
        value, source, shift = accumulator[0], accumulator[0], self.shift or 0
        if self.is_long and shift >= 32:
            source, shift = accumulator[1], shift - 32
        elif self.is_long:
            shift = _narrow(asm, value, accumulator[1], shift)
        if not self.saturates and not shift and source == value:
            return value
        if not self.saturates:
            asm("asr" if shift else "mov", value, source, *([min(shift, 31)] if shift else []))
            return value
        saturation = Saturation.of(self.result)
        asm(saturation.mnemonic, value, saturation.width, *shifted_right(source, min(shift, 31)))
        return value


def lifted(op: IntConv, operands: list[Format], result: Format) -> tuple[IntConv, int]:
    """For a result from zero to a bound such as ReLU6's: the operation with larger biases, and the lift.

    The lift puts the bound where USAT saturates. One subtraction that stops at zero then takes it off two results.
    """
    saturation = Saturation.of(result)
    if result.low or result.is_wide or not saturation.limits:
        return op, 0
    lift = (1 << saturation.width) - 1 - result.high
    higher = replace(op, bias=op.bias + (np.int64(lift) << op.shift))
    return (op, 0) if op.part is not None or higher.unproven(operands).any() else (higher, lift)


def _narrow(asm: DspAssembler, low: Register, high: Register, shift: int) -> int:
    """Brings a 64-bit sum into `low`, and gives the shift that remains. One that does not fit stays far too large."""
    sign = OperandShift("asr", 31)
    if shift < 2:
        saturate = Instruction("mvn", low, TOP_BIT), Instruction("eor", low, low, high, sign)
        asm.emit(if_then(Instruction("cmp", high, low, sign), "ne", *saturate))
        return shift
    asm("ssat", high, shift, high)
    asm("lsr", low, low, shift)
    asm("orr", low, low, high, OperandShift("lsl", 32 - shift))
    return 0
