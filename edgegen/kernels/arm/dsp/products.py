"""Turns a list of products into loads and multiply-accumulates.

A load takes two cycles, but only one straight after another. So operands are loaded in batches as large as the
registers allow, and one that is still in a register is not loaded again.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from edgegen.kernels.arm.dsp.assembler import DspAssembler
from edgegen.kernels.arm.operands import OperandShift

# Which bits of a register a factor is. The halves are named as in SMLABT.
PAIR, BOTTOM, TOP, FULL_WORD = "pair", "b", "t", "word"
UPPER_BYTES = "upper bytes"  # of both halves. They are widened where they lie, so this is the register's last use.

Accumulator = tuple[str, ...]  # its register, or the low and the high one of 64 bits


class Load(NamedTuple):
    """With `widens`, a word of four int8 values that become two registers: the even bytes, and the odd ones."""

    pointer: str
    offset: int
    mnemonic: str = "ldr"
    widens: bool = False

    @property
    def registers(self) -> int:
        return 2 if self.widens else 1


class Factor(NamedTuple):
    load: Load
    bits: str
    register: int = 0  # among those that the load fills

    def moved(self, distance: int) -> Factor:
        pointer, offset, mnemonic, widens = self.load
        return Factor(Load(pointer, offset + distance, mnemonic, widens), self.bits, self.register)


class MultiplyAdd(NamedTuple):
    accumulator: Accumulator
    x: Factor
    weight: Factor


def code_bytes(products: Sequence[MultiplyAdd]) -> int:
    """An estimate: loads are two bytes long or four."""
    loads = _loads(products)
    widenings = sum(product.weight.bits == UPPER_BYTES for product in products)
    return 4 * (len(products) + widenings) + sum(11 if load.widens else 3 for load in loads)


class Multiplier:
    """Emits products, with their operands in the `spare` registers."""

    def __init__(self, asm: DspAssembler, spare: Sequence[str]) -> None:
        self._asm, self._spare = asm, list(spare)
        self._copies: dict[str, str] = {}

    def copy(self, target: str, source: str) -> None:
        """Put off until the target's first product, which can add to the source instead."""
        self._copies[target] = source

    def settle(self, sources: Iterable[str] | None = None) -> None:
        """Makes the copies that were put off, or only those of `sources`."""
        for target, source in list(self._copies.items()):
            if sources is None or source in sources:
                self._asm("mov", target, self._copies.pop(target))

    def run(self, products: Sequence[MultiplyAdd], then: Mapping[str, int] = {}) -> None:
        """`then` is where some pointers are to stand afterwards."""
        held: dict[Load, list[str]] = {}
        batches = self._batches(products)
        for batch in batches:
            needed = _loads(batch)
            held = {load: registers for load, registers in held.items() if load in needed}
            free = (each for each in self._spare if not any(each in taken for taken in held.values()))
            fresh = {load: [next(free) for _ in range(load.registers)] for load in needed if load not in held}
            self._load(fresh, then)
            held |= fresh
            if batch is batches[-1]:
                self._asm.move(then)  # before the products, since a load has to wait for a new address
            for product in batch:
                registers = [held[factor.load][factor.register] for factor in product[1:]]
                self._multiply(product, *registers)
                if self._asm.core:  # the longer a register has been idle, the further up its next load can move
                    self._spare.sort(key=registers.__contains__)
        self._asm.move(then)

    def _batches(self, products: Sequence[MultiplyAdd]) -> list[list[MultiplyAdd]]:
        batches: list[list[MultiplyAdd]] = []
        for product in products:
            if batches and sum(load.registers for load in _loads([*batches[-1], product])) <= len(self._spare):
                batches[-1].append(product)
            else:
                batches.append([product])
        return batches

    def _load(self, loads: Mapping[Load, list[str]], then: Mapping[str, int]) -> None:
        def is_last(load: Load) -> bool:
            return then.get(load.pointer) == load.offset

        for load in sorted(loads, key=lambda load: (load.pointer, is_last(load), load.offset)):
            address = self._asm.address(load.pointer, load.offset, stay=is_last(load))
            self._asm(load.mnemonic, loads[load][0], address)
        for even, odd in (registers for load, registers in loads.items() if load.widens):
            self._asm("sxtb16", odd, even, OperandShift("ror", 8))
            self._asm("sxtb16", even, even)

    def _multiply(self, product: MultiplyAdd, x: str, weight: str) -> None:
        low, *high = product.accumulator
        if product.weight.bits == UPPER_BYTES:
            self._asm("sxtb16", weight, weight, OperandShift("ror", 8))
        suffix = {PAIR: "d", UPPER_BYTES: "d", FULL_WORD: ""}.get(
            product.weight.bits, product.x.bits + product.weight.bits
        )
        if high:
            self.settle()
            self._asm(f"smlal{suffix}", low, high[0], x, weight)
        else:
            self.settle([low])
            mnemonic = f"smla{suffix}" if suffix else "mla"
            self._asm(mnemonic, low, x, weight, self._copies.pop(low, low))


def _loads(products: Sequence[MultiplyAdd]) -> dict[Load, None]:
    return {factor.load: None for product in products for factor in product[1:]}
