"""The end of a tile: its sums are shifted, saturated and stored."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgegen.graph import WIDE_BITS, Format
from edgegen.kernels.arm.dsp.assembler import WORD, Assembly, DoesNotFit
from edgegen.kernels.arm.dsp.packing import WEIGHTS
from edgegen.kernels.arm.dsp.products import Accumulator

Sums = Sequence[Sequence[Accumulator]]  # by pixel and filter


@dataclass(frozen=True)
class Epilogue:
    result: Format
    shift: int | None  # None if each filter has its own
    is_long: bool  # whether the sums have 64 bits
    pitch: int = 0  # of the result, in elements
    residual_pitch: int | None = None

    def shift_each_filter(self, assembly: Assembly, sums: Sums, shifts_at: int, spare: Sequence[str]) -> None:
        if self.is_long:
            raise DoesNotFit
        for start in range(0, len(sums[0]), len(spare)):
            shifts = dict(zip(range(start, len(sums[0])), spare, strict=False))
            for filter, shift in shifts.items():
                assembly.emit(f"ldrb {shift}, {assembly.address(WEIGHTS, shifts_at + filter)}")
            for filter, shift in shifts.items():
                assembly.emit(*(f"asr {pixel[filter][0]}, {pixel[filter][0]}, {shift}" for pixel in sums))

    def store(self, assembly: Assembly, sums: Sums, y: str, spare: Sequence[str]) -> None:
        """Leaves `y` after the first pixel's results. Needs a `spare` register, and two if there are `limits`."""
        item, stores = self.result.item_bytes, []
        for pixel, accumulators in enumerate(sums):
            values = [self._saturated(assembly, accumulator) for accumulator in accumulators]
            for at in range(0, len(values), WORD // item):
                stores.append((item * (pixel * self.pitch + at), values[at : at + WORD // item]))
        if self.limits:
            self._limit(assembly, [values for _, values in stores], spare)
        assembly.position[y] = 0
        for offset, (value, *other) in reversed(stores):
            if other and not self.limits:
                assembly.emit(f"pkhbt {spare[0]}, {value}, {other[0]}, lsl #16")
                value = spare[0]
            address = assembly.address(y, offset) + (f", #{item * len(sums[0])}" if offset == 0 else "")
            assembly.emit(f"{'str' if other or item == WORD else 'strh'} {value}, {address}")

    @property
    def limits(self) -> list[tuple[int, bool]]:
        """The bounds that one saturating instruction does not reach, and whether each is the upper one."""
        low, high = self.result.low, self.result.high
        lowest, highest = -(1 << self._bits) * (low < 0), (1 << self._bits) - 1
        return [(low, False)] * (low != lowest) + [(high, True)] * (high != highest)

    @property
    def _bits(self) -> int:
        """The magnitude bits of the narrowest range that holds the result's."""
        return min(max(self.result.high, ~self.result.low, 0).bit_length(), WIDE_BITS)

    def _limit(self, assembly: Assembly, pairs: Sequence[Sequence[str]], spare: Sequence[str]) -> None:
        """Leaves both values of each pair in its first register."""
        if self.result.is_wide:
            raise DoesNotFit
        difference, limit = spare[:2]
        for value, *other in pairs:
            assembly.emit(*(f"pkhbt {value}, {value}, {top}, lsl #16" for top in other))
        for bound, is_upper in self.limits:
            assembly.set(limit, bound % (1 << 16) * 0x10001)
            for value, *_ in pairs:
                choices = f"{limit}, {value}" if is_upper else f"{value}, {limit}"
                assembly.emit(f"ssub16 {difference}, {value}, {limit}", f"sel {value}, {choices}")

    def _saturated(self, assembly: Assembly, accumulator: Accumulator) -> str:
        value, source, shift = accumulator[0], accumulator[0], self.shift or 0
        if self.is_long and shift >= 32:
            source, shift = accumulator[1], shift - 32
        elif self.is_long:
            shift = _narrow(assembly, value, accumulator[1], shift)
        saturate = f"ssat {value}, #{self._bits + 1}" if self.result.low < 0 else f"usat {value}, #{self._bits}"
        assembly.emit(f"{saturate}, {source}" + f", asr #{min(shift, 31)}" * bool(shift))
        return value


def _narrow(assembly: Assembly, low: str, high: str, shift: int) -> int:
    """Brings a 64-bit sum into `low`, and gives the shift that remains. One that does not fit stays far too large."""
    if shift < 2:
        overflows = [f"cmp {high}, {low}, asr #31", "itt ne"]
        assembly.emit(*overflows, f"mvnne {low}, #0x80000000", f"eorne {low}, {low}, {high}, asr #31")
        return shift
    assembly.emit(f"ssat {high}, #{shift}, {high}", f"lsr {low}, {low}, #{shift}")
    assembly.emit(f"orr {low}, {low}, {high}, lsl #{32 - shift}")
    return 0
