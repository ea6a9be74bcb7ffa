"""What an instruction costs on each core, at zero wait states. docs/profiling.md has the same as a table."""

import re
from abc import ABC, abstractmethod
from typing import ClassVar

from edgegen.runners.meter.instructions import VECTOR_KINDS, Disassembled, Kind


class CycleModel(ABC):
    """Zero-wait-state timing of one core."""

    name: ClassVar[str]
    splits_unaligned = False

    @abstractmethod
    def cycles(self, instruction: Disassembled, previous: Disassembled | None) -> int:
        """Cycles for `instruction` straight after `previous`, without any pipeline refill."""

    def refill(self, instruction: Disassembled) -> int:
        """Extra cycles when `instruction` changes the flow of control."""
        return 2


class CortexM0(CycleModel):
    """Cortex-M0 with the single-cycle multiplier."""

    name = "cortex-m0"

    def cycles(self, instruction: Disassembled, previous: Disassembled | None) -> int:
        if instruction.kind in (Kind.LOAD, Kind.STORE) or instruction.mnemonic == "bl":
            return 2
        if instruction.kind is Kind.MULTIPLE:
            return 1 + instruction.words_moved
        return 1

    def refill(self, instruction: Disassembled) -> int:
        return 3 if instruction.mnemonic == "pop" else 2


class CortexM4(CycleModel):
    """Cortex-M4 with its FPU."""

    name = "cortex-m4"
    splits_unaligned = True
    fixed: ClassVar[dict[Kind, int]] = {
        Kind.TABLE_BRANCH: 3,
        Kind.DIVIDE: 7,
        Kind.FLOAT_MULTIPLY_ADD: 3,
        Kind.FLOAT_DIVIDE: 14,
    }

    def cycles(self, instruction: Disassembled, previous: Disassembled | None) -> int:
        kind = instruction.kind
        if kind in (Kind.LOAD, Kind.STORE, Kind.DOUBLE):
            return self._access_cycles(instruction, previous)
        if kind is Kind.MULTIPLE:
            return 1 + instruction.words_moved
        if kind is Kind.IF_THEN and previous and previous.size == 2:
            return 0 if previous.end == instruction.address else 1
        return self.fixed.get(kind, 1)

    def _access_cycles(self, instruction: Disassembled, previous: Disassembled | None) -> int:
        if instruction.kind is Kind.DOUBLE or re.match(r"d\d", instruction.operands):
            alone, pipelined = 3, 3
        elif instruction.kind is Kind.STORE and len(instruction.address_registers) == 1:
            alone, pipelined = 1, 1
        else:
            alone, pipelined = 2, 1
        if previous is None:
            return alone
        waits_for_address = not previous.results.isdisjoint(instruction.address_registers)
        if previous.kind is Kind.LOAD:
            return max(alone, 2) if waits_for_address else pipelined
        if previous.kind is Kind.DOUBLE:
            return alone
        return alone + waits_for_address


class CortexM3(CortexM4):
    """Cortex-M3: the M4's pipeline with a slower multiplier."""

    name = "cortex-m3"
    fixed: ClassVar[dict[Kind, int]] = {
        **CortexM4.fixed,
        Kind.MULTIPLY_ADD: 2,
        Kind.LONG_MULTIPLY: 4,
        Kind.LONG_MULTIPLY_ADD: 5,
    }


class CortexM55(CycleModel):
    """Cortex-M55 running from tightly coupled memory; a simple dual-beat model.

    A vector instruction holds its unit for two cycles. It is charged one, and the
    next instruction is charged the other only if it needs the same unit.
    """

    name = "cortex-m55"
    fixed: ClassVar[dict[Kind, int]] = {
        Kind.LOOP_END: 0,
        Kind.TABLE_BRANCH: 3,
        Kind.DIVIDE: 7,
        Kind.FLOAT_DIVIDE: 14,
    }

    def cycles(self, instruction: Disassembled, previous: Disassembled | None) -> int:
        kind = instruction.kind
        if kind in VECTOR_KINDS:
            stall = previous is not None and previous.kind is kind
            return self._vector_occupancy(instruction) - 1 + stall
        if kind is Kind.MULTIPLE:
            return (instruction.words_moved + 1) // 2
        return self.fixed.get(kind, 1)

    def refill(self, instruction: Disassembled) -> int:
        return 0 if instruction.kind is Kind.LOOP_END else 2

    @staticmethod
    def _vector_occupancy(instruction: Disassembled) -> int:
        """Two cycles, or one for each lane of a gather or scatter."""
        lane_bits = re.search(r"\.\D?(\d+)", instruction.mnemonic)
        return 128 // int(lane_bits[1]) if instruction.gathers and lane_bits else 2


# The M7 and the M33 have no model of their own.
CYCLE_MODELS = {
    "cortex-m0": CortexM0(),
    "cortex-m3": CortexM3(),
    "cortex-m4": CortexM4(),
    "cortex-m7": CortexM4(),
    "cortex-m33": CortexM4(),
    "cortex-m55": CortexM55(),
}
