"""The end of a tile: its sums are shifted, saturated and stored."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgegen.graph import NARROW_BITS, Format
from edgegen.kernels.dsp.assembly import Assembly, OutOfReach
from edgegen.kernels.dsp.packing import ITEM, WEIGHTS
from edgegen.kernels.dsp.products import Accumulator

Sums = Sequence[Sequence[Accumulator]]  # by pixel and filter


@dataclass(frozen=True)
class Ending:
    low: int
    high: int
    shift: int | None  # None if each filter has its own
    is_long: bool  # whether the sums have 64 bits
    pitch: int  # of the result, in elements
    residual_pitch: int | None = None

    @staticmethod
    def of(result: Format, shift: int | None, part: int | None, pitch: int, residual: int | None = None) -> "Ending":
        return Ending(result.low, result.high, shift, part is not None, pitch, residual)

    def shift_each_filter(self, assembly: Assembly, sums: Sums, shifts_at: int, spare: Sequence[str]) -> None:
        if self.is_long:
            raise OutOfReach
        for start in range(0, len(sums[0]), len(spare)):
            shifts = dict(zip(range(start, len(sums[0])), spare, strict=False))
            for filter, shift in shifts.items():
                assembly.emit(f"ldrb {shift}, {assembly.address(WEIGHTS, shifts_at + filter)}")
            for filter, shift in shifts.items():
                assembly.emit(*(f"asr {pixel[filter][0]}, {pixel[filter][0]}, {shift}" for pixel in sums))

    def store(self, assembly: Assembly, sums: Sums, y: str, spare: Sequence[str]) -> None:
        """Leaves `y` at the next block's first result. Needs two `spare` registers."""
        pair, limit = spare[:2]
        stores = []
        for pixel, accumulators in enumerate(sums):
            values = [self._saturated(assembly, accumulator) for accumulator in accumulators]
            stores += [(ITEM * (pixel * self.pitch + at), values[at : at + 2]) for at in range(0, len(values), 2)]
        limits = self._limits()
        if limits:
            for _, (value, *other) in stores:
                assembly.emit(*(f"pkhbt {value}, {value}, {top}, lsl #16" for top in other))
        for bound, is_upper in limits:
            assembly.set(limit, bound % (1 << 16) * 0x10001)
            for _, (value, *_) in stores:
                choices = f"{limit}, {value}" if is_upper else f"{value}, {limit}"
                assembly.emit(f"ssub16 {pair}, {value}, {limit}", f"sel {value}, {choices}")
        assembly.position[y] = 0
        for offset, (value, *other) in reversed(stores):
            if other and not limits:
                assembly.emit(f"pkhbt {pair}, {value}, {other[0]}, lsl #16")
                value = pair
            address = assembly.address(y, offset) + (f", #{ITEM * len(sums[0])}" if offset == 0 else "")
            assembly.emit(f"{'str' if other else 'strh'} {value}, {address}")

    @property
    def _bits(self) -> int:
        """The magnitude bits of the narrowest range around the result's that one instruction saturates to."""
        return min(max(self.high, ~self.low, 0).bit_length(), NARROW_BITS)

    def _limits(self) -> list[tuple[int, bool]]:
        """The bounds that are left after that instruction, and whether each is the upper one."""
        lowest, highest = -(1 << self._bits) * (self.low < 0), (1 << self._bits) - 1
        return [(self.low, False)] * (self.low != lowest) + [(self.high, True)] * (self.high != highest)

    def _saturated(self, assembly: Assembly, accumulator: Accumulator) -> str:
        value, shift = accumulator[0], self.shift or 0
        if self.is_long:
            shift = _narrow(assembly, value, accumulator[1], shift)
        saturate = f"ssat {value}, #{self._bits + 1}" if self.low < 0 else f"usat {value}, #{self._bits}"
        assembly.emit(f"{saturate}, {value}" + f", asr #{shift}" * bool(shift))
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
