"""What an Arm instruction can be given. A plain string is a register, and a plain integer an immediate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

WORD = 4  # bytes
LOW_REGISTERS = tuple(f"r{number}" for number in range(8))  # many instructions are half as long with these
WRITEBACK_OFFSETS = range(-255, 256)  # that a load or a store can leave in its pointer

Register = str


@dataclass(frozen=True)
class Slot:
    """The offset of a parameter or a local from sp, which is known only when the function is complete."""

    name: str


@dataclass(frozen=True)
class OperandShift:
    """Applies to the register before it: `asr #4`."""

    kind: str
    amount: int

    def __str__(self) -> str:
        return f"{self.kind} #{self.amount}"


@dataclass(frozen=True)
class Address:
    """`[r0, #4]` or `[r0, r1, lsl #1]`. With a `writeback` the base moves: `[r0, #4]!` or `[r0], #4`."""

    base: Register
    offset: int | Slot | Register | None = None
    shift: OperandShift | None = None
    writeback: Literal["before", "after"] | None = None


@dataclass(frozen=True)
class Advancing:
    """The base of an LDM or an STM, which moves past the words: `r1!`."""

    base: Register

    def __str__(self) -> str:
        return f"{self.base}!"


@dataclass(frozen=True)
class RegisterRange:
    """`r4-r11`, within a RegisterList."""

    bank: str
    first: int
    last: int

    @property
    def registers(self) -> list[Register]:
        return [f"{self.bank}{number}" for number in range(self.first, self.last + 1)]

    def __str__(self) -> str:
        return f"{self.bank}{self.first}-{self.bank}{self.last}"


class RegisterList:
    def __init__(self, *members: Register | RegisterRange) -> None:
        self._members = members
        self.registers = [r for each in members for r in ([each] if isinstance(each, str) else each.registers)]

    def __str__(self) -> str:
        return "{" + ", ".join(map(str, self._members)) + "}"


@dataclass(frozen=True)
class Keyword:
    """Is written as it stands and names no register, such as the condition `hi`."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Label:
    """A number rather than a name, since numbers may repeat, as they do when the linker merges two models."""

    number: int

    @property
    def behind(self) -> BranchTarget:
        return BranchTarget(self, is_behind=True)

    @property
    def ahead(self) -> BranchTarget:
        return BranchTarget(self, is_behind=False)


@dataclass(frozen=True)
class BranchTarget:
    label: Label
    is_behind: bool

    def __str__(self) -> str:
        return f"{self.label.number}{'b' if self.is_behind else 'f'}"


Operand = Register | int | Slot | OperandShift | Address | Advancing | RegisterList | Keyword | BranchTarget
TOP_BIT = Keyword("#0x80000000")


def on_stack(slot: str | Slot) -> Address:
    """Where a parameter or a local is kept."""
    return Address("sp", slot if isinstance(slot, Slot) else Slot(slot))


def shifted_right(register: Register, amount: int) -> tuple[Operand, ...]:
    """The last operands of an instruction that can shift its source on the way in."""
    return (register, OperandShift("asr", amount)) if amount else (register,)
