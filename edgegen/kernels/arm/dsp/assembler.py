"""The assembler of the DSP kernels, which follows where each pointer stands."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from edgegen.kernels.arm.assembler import Assembler, DoesNotFit, Item
from edgegen.kernels.arm.instructions import Bundle, Instruction
from edgegen.kernels.arm.operands import LOW_REGISTERS, WORD, WRITEBACK_OFFSETS, Address, BranchTarget, Label, Register
from edgegen.kernels.common.kernel import Code

OFFSETS = range(-255, 4096)  # that a load or a store can add to its pointer


class DspAssembler(Assembler):
    """Kernels address memory by offsets from a fixed origin. `position` has each pointer's own offset from it."""

    def __init__(self) -> None:
        super().__init__()
        self.position: dict[Register, int] = {}

    def add(self, register: Register, amount: int) -> None:
        """Takes the two-byte form where there is one, which changes the flags."""
        mnemonic = "add" if amount > 0 else "sub"
        for piece in _immediates(abs(amount)):
            self(f"{mnemonic}s" if piece < 256 and register in LOW_REGISTERS else mnemonic, register, piece)

    def move(self, targets: Mapping[Register, int]) -> None:
        for pointer, target in targets.items():
            self.add(pointer, target - self.position[pointer])
            self.position[pointer] = target

    def address(self, pointer: Register, offset: int, *, stay: bool = False) -> Address:
        """With `stay`, the access also leaves the pointer there if it can, which takes no time."""
        distance = offset - self.position[pointer]
        if distance not in OFFSETS:
            raise DoesNotFit
        if stay and distance and distance in WRITEBACK_OFFSETS:
            self.position[pointer] = offset
            return Address(pointer, distance, writeback="before")
        return Address(pointer, distance or None)

    @contextmanager
    def loop_above(self, counter: Register, trips: int, largest: int) -> Iterator[None]:
        """A loop that shares its register: it counts in the top bits, and keeps a value up to `largest` below them."""
        unit = 1 << 32 - trips.bit_length()
        if unit <= largest:
            raise DoesNotFit
        self.add(counter, -trips * unit)
        again = self.label_here()
        yield
        self("adds", counter, unit)
        self("bcc", again.behind)

    @contextmanager
    def loop(self, counter: Register, trips: int) -> Iterator[None]:
        self.constant(counter, trips)
        again = self.label_here()
        yield
        self("subs", counter, 1)
        self("bne", again.behind)

    @property
    def longest_inner_loop(self) -> int:
        """A bound on its bytes."""
        longest = size = 0
        starts: dict[Label, int] = {}  # of the labels since the last loop ended, which can still start an inner one
        for line in self._lines(self._items):
            size += _most_bytes(line)
            if isinstance(line, Label):
                starts[line] = size
            elif label := _loop_closed_by(line):
                longest = max(longest, size - starts.get(label, size))
                starts.clear()
        return longest

    def function(self, stem: str, summary: str, parameters: Mapping[str, str]) -> Code:
        return self._as_c(stem, summary, parameters, self._lines(self._items), {})


def _immediates(value: int) -> Iterator[int]:
    """Parts of `value` that each fit an ADD: twelve bits, or any eight that are adjacent."""
    while value:
        dropped = 0 if value < 1 << 12 else value.bit_length() - 8
        yield (piece := value >> dropped << dropped)
        value -= piece


def _loop_closed_by(line: Item) -> Label | None:
    if isinstance(line, Instruction) and line.opcode.branches and "flags" in line.reads:
        (target,) = line.operands
        return target.label if isinstance(target, BranchTarget) and target.is_behind else None
    return None


def _most_bytes(line: Item) -> int:
    if isinstance(line, Bundle):
        return 4 * len(line.instructions)
    if not isinstance(line, Instruction):
        return 0
    match line.name, line.operands:
        case "ldr", (register, Address(base, offset, writeback=None)) if register in LOW_REGISTERS:
            return 2 if base in LOW_REGISTERS and (offset or 0) in range(0, 32 * WORD, WORD) else 4
    return 4
