"""Instructions that know what they read and write, so that they can be moved and merged safely."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

from edgegen.kernels.arm.opcodes import OPCODES
from edgegen.kernels.arm.operands import Address, Advancing, Keyword, Operand, Register, RegisterList, Slot


class Instruction:
    """`Instruction("vadd.i32", "q0", "q0", "q1")`, with the operands in the order of Arm's manual.

    Beside registers, `reads` and `writes` may hold "flags", and "memory", which counts as a single location.
    """

    def __init__(self, mnemonic: str, *operands: Operand, condition: str = "") -> None:
        self.mnemonic, self.operands, self.condition = mnemonic, operands, condition
        self.name, _, self.data_type = mnemonic.partition(".")
        self.opcode = OPCODES[self.name]

    def when(self, condition: str) -> Instruction:
        return Instruction(self.mnemonic, *self.operands, condition=condition)

    def at(self, address: Address) -> Instruction:
        """Completes a load or a store that has only its registers so far."""
        return Instruction(self.mnemonic, *self.operands, address, condition=self.condition)

    @cached_property
    def reads(self) -> frozenset[str]:
        opcode, is_load = self.opcode, self.opcode.memory == "load"
        is_short_form = len(self.operands) < opcode.results + opcode.sources and not opcode.memory
        reads_results = opcode.keeps_result or is_short_form or self.condition
        sources = self.operands if reads_results else self.operands[opcode.results :]
        read = {r for each in sources if not (is_load and isinstance(each, RegisterList)) for r in _registers(each)}
        if is_load:
            read.add("memory")
        if self.condition:
            read.add("p0" if self.condition == "t" else "flags")
        return frozenset([*read, *opcode.also_reads])

    @cached_property
    def writes(self) -> frozenset[str]:
        opcode = self.opcode
        written = {*opcode.also_writes, *(r for each in self.operands[: opcode.results] for r in _registers(each))}
        for each in self.operands:
            if isinstance(each, Advancing) or (isinstance(each, Address) and each.writeback):
                written.add(each.base)
            elif isinstance(each, RegisterList) and opcode.memory == "load":
                written.update(each.registers)
        if opcode.memory == "store":
            written.add("memory")
        return frozenset(written)

    def text(self, slots: Mapping[Slot, int]) -> str:
        mnemonic = self.name + self.condition + (f".{self.data_type}" if self.data_type else "")
        return f"{mnemonic} {', '.join([_text(each, slots) for each in self.operands])}".rstrip()


@dataclass(frozen=True, eq=False)
class Bundle:
    """Instructions that nothing may come between, such as an IT and those that it governs."""

    instructions: tuple[Instruction, ...]

    @cached_property
    def reads(self) -> frozenset[str]:
        return frozenset(name for each in self.instructions for name in each.reads)

    @cached_property
    def writes(self) -> frozenset[str]:
        return frozenset(name for each in self.instructions for name in each.writes)


def if_then(test: Instruction, condition: str, *body: Instruction) -> Bundle:
    """Runs `body`, of one or two instructions, only if `test` leaves the flags at `condition`."""
    start = Instruction("it" if len(body) == 1 else "itt", Keyword(condition))
    return Bundle((test, start, *(each.when(condition) for each in body)))


def masked(instruction: Instruction) -> Bundle:
    """Runs a vector instruction only in the lanes that p0 selects."""
    return Bundle((Instruction("vpst"), instruction.when("t")))


def _registers(operand: Operand) -> Iterator[Register]:
    if isinstance(operand, str):
        yield operand
    elif isinstance(operand, RegisterList):
        yield from operand.registers
    elif isinstance(operand, Address | Advancing):
        yield operand.base
        if isinstance(operand, Address) and isinstance(operand.offset, str):
            yield operand.offset


def _text(operand: Operand, slots: Mapping[Slot, int]) -> str:
    match operand:
        case str():
            return operand
        case Integral():
            return f"#{operand}"
        case Slot():
            return f"#{slots[operand]}"
        case Address(base, None):
            return f"[{base}]"
        case Address(base, offset, shift, writeback) if offset is not None:
            distance = _text(offset, slots) + (f", {shift}" if shift else "")
            if writeback == "after":
                return f"[{base}], {distance}"
            return f"[{base}, {distance}]!" if writeback else f"[{base}, {distance}]"
    return str(operand)
