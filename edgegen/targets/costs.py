"""What a schedule must know of a target's kernels. The cycles are rough, and serve only to rank schedules."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Costs:
    tile_pixels: int  # that a convolution computes at once
    leftover_cycles: float  # what each MAC costs extra in a pixel that fills no tile
    strip_pixels: int = 6  # the fewest that a call must get for its kernel to run at full speed
    many_pixels: int = 24  # in a strip of this many, a pixel that fills no tile matters little
    call_cycles: float = 80
    copy_cycles: float = 40  # to start a copy
    copy_cycles_a_byte: float = 0.6

    def of_copies(self, count: int, total_bytes: int) -> float:
        return self.copy_cycles * count + self.copy_cycles_a_byte * total_bytes


SCALAR = Costs(tile_pixels=1, leftover_cycles=0)
DSP = Costs(tile_pixels=3, leftover_cycles=0.6)
HELIUM = Costs(tile_pixels=2, leftover_cycles=0.15, many_pixels=12)
VECTOR = Costs(tile_pixels=6, leftover_cycles=0.05, strip_pixels=96, many_pixels=12)
