"""How the sums of a tile start from their biases, and end in the result."""

from dataclasses import dataclass

from edgegen.graph import Format
from edgegen.kernels.arm.dsp.assembler import WORD, WRITEBACK_OFFSETS
from edgegen.kernels.arm.helium.assembler import VectorAssembly
from edgegen.kernels.arm.thumb.assembler import Advance, store_of
from edgegen.primitives import IntConv


@dataclass(frozen=True)
class Registers:
    """A sum needs an even register, and an odd one for its upper half. Loads that widen need pointers below r8."""

    sums: tuple[tuple[str, ...], ...]
    inputs: tuple[str, str]
    weights: str
    y: str
    temporary: str
    counters: tuple[str, ...]


SHORT = Registers(tuple((f"r{n}",) for n in range(0, 12, 2)), ("r1", "r3"), "r5", "r7", "r12", ("r11", "r9"))
LONG = Registers(tuple((f"r{n + 1}", f"r{n}") for n in range(5, 13, 2)), ("r0", "r1"), "r2", "r3", "r4", ())


@dataclass
class Sums:
    asm: VectorAssembly
    registers: Registers
    op: IntConv
    formats: list[Format]  # of the operands, and then of the result
    pixels: int
    width: int
    y_step: int = 0  # in bytes, from one pixel to the next
    residual_step: int = 0

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.registers.inputs[: self.pixels]

    def product(self, pixel: int, filter: int, inputs: str, weights: str) -> str:
        mnemonic = "vmladava" if self.op.part is None else "vmlaldava"
        return f"{mnemonic}.s16 {', '.join(self._sum(pixel, filter))}, {inputs}, {weights}"

    def pairs_of_words(self, pixel: int) -> dict[int, str]:
        """What follows `ldr` or `str` to move a pixel's sums two words at a time, by the offset of those in memory."""
        words = [register for filter in range(self.width) for register in self._sum(pixel, filter)]
        pairs = {index * WORD: words[index : index + 2] for index in range(0, len(words), 2)}
        return {offset: f"{'d' * (len(pair) - 1)} {', '.join(pair)}" for offset, pair in pairs.items()}

    def start(self) -> None:
        weights, size = self.registers.weights, WORD * self.width * len(self.registers.sums[0])
        *loads, (_, first) = (each for p in range(self.pixels) for each in reversed(self.pairs_of_words(p).items()))
        self.asm(*(f"ldr{words}, [{weights}, #{offset}]" for offset, words in loads))
        self.asm(Advance(weights, size, f"ldr{first}"))

    def finish(self) -> None:
        asm, y, result = self.asm, self.registers.y, self.formats[-1]
        if self.op.residual_gain is not None:
            self._add_residual()
        for filter in range(self.width):
            if self.op.shift.ndim:
                self._load_constant()
                asm(*(f"asr {s}, {s}, {asm.temporary}" for p in range(self.pixels) for s in self._sum(p, filter)))
            for pixel in range(self.pixels):
                asm.narrowed(self._sum(pixel, filter), 0 if self.op.shift.ndim else int(self.op.shift), result)
        for pixel, filter in [(pixel, filter) for pixel in range(self.pixels) for filter in range(self.width)][1:]:
            with asm.reaching(y, pixel * self.y_step + filter * result.item_bytes) as address:
                asm(f"{store_of(result)} {self._sum(pixel, filter)[-1]}, {address}")
        asm(Advance(y, self.width * result.item_bytes, f"{store_of(result)} {self._sum(0, 0)[-1]}", WRITEBACK_OFFSETS))

    def _sum(self, pixel: int, filter: int) -> tuple[str, ...]:
        return self.registers.sums[pixel * self.width + filter]

    def _load_constant(self) -> None:
        self.asm(Advance(self.registers.weights, WORD, f"ldr {self.asm.temporary}"))

    def _add_residual(self) -> None:
        asm, format, gain = self.asm, self.formats[1], self.asm.temporary
        pointer, value = self.registers.inputs
        asm(f"ldr {pointer}, [sp, #@residual]")
        for filter in range(self.width):
            self._load_constant()
            for pixel in range(self.pixels):
                with asm.reaching(pointer, pixel * self.residual_step + filter * format.item_bytes) as address:
                    asm(f"{'ldrb' if format.dtype == 'uint8' else 'ldrsh'} {value}, {address}")
                low, *high = self._sum(pixel, filter)
                asm(f"smlal {low}, {high[0]}, {value}, {gain}" if high else f"mla {low}, {value}, {gain}, {low}")
        asm.advance(pointer, self.width * format.item_bytes)
        asm(f"str {pointer}, [sp, #@residual]")
