"""How the sums of a tile start from their biases, and end in the result."""

from dataclasses import dataclass

from edgegen.graph import Format
from edgegen.kernels.arm.assembler import Advance
from edgegen.kernels.arm.helium.assembler import HeliumAssembler
from edgegen.kernels.arm.instructions import Instruction
from edgegen.kernels.arm.opcodes import LOADS, STORES
from edgegen.kernels.arm.operands import WORD, WRITEBACK_OFFSETS, Address, Register, on_stack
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
class VectorSums:
    asm: HeliumAssembler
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

    def product(self, pixel: int, filter: int, inputs: Register, weights: Register) -> Instruction:
        mnemonic = "vmladava.s16" if self.op.part is None else "vmlaldava.s16"
        return Instruction(mnemonic, *self._sum(pixel, filter), inputs, weights)

    def transfers(self, pixel: int, mnemonic: str) -> dict[int, Instruction]:
        """Loads or stores of a pixel's sums, two words at a time, by their offset. They have no address yet."""
        words = [register for filter in range(self.width) for register in self._sum(pixel, filter)]
        pairs = {index * WORD: words[index : index + 2] for index in range(0, len(words), 2)}
        return {at: Instruction(f"{mnemonic}d" if len(pair) == 2 else mnemonic, *pair) for at, pair in pairs.items()}

    def start(self) -> None:
        """Every pixel loads the same biases. The last load is at offset 0, and so can move past them."""
        weights, size = self.registers.weights, WORD * self.width * len(self.registers.sums[0])
        *loads, (_, last) = (each for p in range(self.pixels) for each in reversed(self.transfers(p, "ldr").items()))
        self.asm.emit(*(load.at(Address(weights, offset)) for offset, load in loads), Advance(weights, size, last))

    def finish(self) -> None:
        asm, y, result = self.asm, self.registers.y, self.formats[-1]
        if self.op.residual_gain is not None:
            self._add_residual()
        is_built_in = not self.op.shift.ndim and "shift" not in asm.parameters
        for filter in range(self.width):
            if self.op.shift.ndim:
                self._load_constant()
            elif not is_built_in:
                asm("ldr", asm.temporary, on_stack("shift"))
            if not is_built_in:
                for (total,) in (self._sum(pixel, filter) for pixel in range(self.pixels)):
                    asm("asr", total, total, asm.temporary)
            for pixel in range(self.pixels):
                asm.narrowed(self._sum(pixel, filter), int(self.op.shift) if is_built_in else 0, result)
        store = STORES[result.dtype]
        for pixel, filter in [(pixel, filter) for pixel in range(self.pixels) for filter in range(self.width)][1:]:
            with asm.far_address(y, pixel * self.y_step + filter * result.item_bytes) as address:
                asm(store, self._sum(pixel, filter)[-1], address)
        asm.emit(Advance(y, self.width * result.item_bytes, Instruction(store, self._sum(0, 0)[-1]), WRITEBACK_OFFSETS))

    def _sum(self, pixel: int, filter: int) -> tuple[Register, ...]:
        return self.registers.sums[pixel * self.width + filter]

    def _load_constant(self) -> None:
        self.asm.emit(Advance(self.registers.weights, WORD, Instruction("ldr", self.asm.temporary)))

    def _add_residual(self) -> None:
        asm, format, gain = self.asm, self.formats[1], self.asm.temporary
        pointer, value = self.registers.inputs
        asm("ldr", pointer, on_stack("residual"))
        for filter in range(self.width):
            self._load_constant()
            for pixel in range(self.pixels):
                with asm.far_address(pointer, pixel * self.residual_step + filter * format.item_bytes) as address:
                    asm(LOADS[format.dtype], value, address)
                low, *high = self._sum(pixel, filter)
                if high:
                    asm("smlal", low, high[0], value, gain)
                else:
                    asm("mla", low, value, gain, low)
        asm.advance(pointer, self.width * format.item_bytes)
        asm("str", pointer, on_stack("residual"))
