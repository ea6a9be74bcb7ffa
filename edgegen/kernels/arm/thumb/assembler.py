"""Writes a whole function in Thumb assembly.

Every parameter and local lives in a slot on the stack, and an instruction names it as `@slot`.
Instructions that must stay together, such as an IT block, are given as one line with semicolons.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from edgegen.graph import Format
from edgegen.kernels.arm.dsp.assembler import WORD
from edgegen.kernels.common.kernel import Code, shared_function

REGISTER_ARGUMENTS = 4
OFFSET_REACH = 4096
LINES_A_STATEMENT = 50  # keeps each string under the 4,095 characters that C99 promises
SAVED_WORDS = 9  # r4 to r11, and lr
BLOCK_END = re.compile(r"\d+:|(b|beq|bne|bls|ble|bge|le|letp) ")


@dataclass(frozen=True)
class Advance:
    """Moves a pointer, by itself or after an `access` whose post-increment is one of `magnitude`."""

    pointer: str
    amount: int
    access: str = ""
    post_increments: range = range(0)


def store_of(format: Format) -> str:
    return {1: "strb", 2: "strh", 4: "str"}[format.item_bytes]


class Assembly:
    """ARMv7-M. Other architectures replace what they do differently."""

    temporary = "r3"  # may change whenever a pointer moves, or a loop starts or ends
    directives: tuple[str, ...] = ()

    def __init__(self, parameters: Mapping[str, str]) -> None:
        self.parameters = parameters
        self._items: list[str | Advance] = []
        self._locals: dict[str, int] = {}
        self._labels = 0
        self._nested = [0]  # for each open loop, how deep the loops within it go

    def __call__(self, *instructions: str | Advance) -> None:
        self._items += instructions

    def local(self, name: str, words: int = 1) -> str:
        self._locals[name] = words
        return f"@{name}"

    def label(self) -> int:
        self._labels += 1
        return self._labels

    def constant(self, register: str, value: int) -> None:
        self(*self._constant(register, value))

    def advance(self, pointer: str, amount: int) -> None:
        """Adds to a register, as part of its last move where that is possible."""
        if not amount:
            return
        for index in reversed(range(len(self._items))):
            item = self._items[index]
            if isinstance(item, Advance) and item.pointer == pointer:
                if item.access and item.amount + amount not in item.post_increments:
                    break
                self._items[index] = replace(item, amount=item.amount + amount)
                return
            if isinstance(item, str) and (BLOCK_END.match(item) or re.search(rf"\b{pointer}\b", item)):
                break
        self(Advance(pointer, amount))

    def advance_slot(self, slot: str, amount: int, register: str) -> None:
        if amount:
            self(f"ldr {register}, [sp, #{slot}]", Advance(register, amount), f"str {register}, [sp, #{slot}]")

    @contextmanager
    def reaching(self, pointer: str, offset: int) -> Iterator[str]:
        """The address of a single load or store, however far from `pointer` it lies."""
        detour = offset - offset % OFFSET_REACH
        self.advance(pointer, detour)
        yield f"[{pointer}, #{offset - detour}]"
        self.advance(pointer, -detour)

    def saturate(self, result: str, value: str, shift: int, format: Format, spare: str) -> None:
        """result = value >> shift, within `format`. Both `value` and `spare` may change."""
        signed = format.low < 0
        bits = max(format.high, ~format.low, 0).bit_length()
        self(f"{'ssat' if signed else 'usat'} {result}, #{bits + signed}, {value}" + f", asr #{shift}" * bool(shift))
        for bound, reached, beyond in ((format.low, -(1 << bits) * signed, "lt"), (format.high, (1 << bits) - 1, "gt")):
            if bound != reached:
                self.constant(spare, bound)
                self(f"cmp {result}, {spare}; it {beyond}; mov{beyond} {result}, {spare}")

    @contextmanager
    def repeat(self, count: int | str) -> Iterator[None]:
        """Runs the block `count` times, at least once. The count may also be in a slot or a register."""
        if count == 1:
            yield
            return
        label, start = self.label(), len(self._items)
        self(f"{label}:")
        self._nested.append(0)
        yield
        depth = self._nested.pop()
        self._nested[-1] = max(self._nested[-1], depth + 1)
        before, after = self._loop(count, depth, label, self._lines(self._items[start:]))
        self._items[start:start] = before
        self(*after)

    def unrolled(self, count: int, most: int, body: Callable[[int], None]) -> None:
        """Covers `count` units by calls of `body(units)` for at most `most` each, in a loop as far as possible."""
        if count <= most:
            body(count)
            return
        units = next((n for n in range(most, most // 2, -1) if count % n == 0), most)
        with self.repeat(count // units):
            body(units)
        if count % units:
            body(count % units)

    def function(self, stem: str, summary: str) -> Code:
        offsets, size = {}, 0
        for name, words in self._locals.items():
            offsets[name], size = size, size + words * WORD
        framed, size = self._framed(self._lines(self._items), size), size + self._saved_below()
        for index, name in enumerate(self.parameters):
            offsets[name] = size + WORD * (index + SAVED_WORDS * (index >= REGISTER_ARGUMENTS))
        lines = re.sub(r"@(\w+)", lambda slot: str(offsets[slot[1]]), "\n".join(framed)).split("\n")
        statements = [
            [*self.directives, *"; ".join(lines[start : start + LINES_A_STATEMENT]).split("; ")]
            for start in range(0, len(lines), LINES_A_STATEMENT)
        ]
        return shared_function(
            stem, "kernels/assembly.c", summary=summary, parameters=self.parameters, statements=statements
        )

    def _lines(self, items: Sequence[str | Advance]) -> list[str]:
        lines = []
        for item in items:
            if isinstance(item, str):
                lines.append(item)
            elif item.access:
                lines.append(f"{item.access}, [{item.pointer}]" + f", #{item.amount}" * bool(item.amount))
            else:
                lines += self._addition(item.pointer, item.amount)
        return lines

    def _framed(self, body: list[str], size: int) -> list[str]:
        entry = ["push {r0-r11, lr}", *[f"sub sp, #{size}"] * bool(size)]
        return [*entry, *body, f"add sp, #{size + WORD * REGISTER_ARGUMENTS}", "pop {r4-r11, pc}"]

    def _saved_below(self) -> int:
        """The bytes that lie between the locals and the first parameter."""
        return 0

    def _constant(self, register: str, value: int) -> list[str]:
        low, high = value & 0xFFFF, value >> 16 & 0xFFFF
        return [f"movw {register}, #{low}", *[f"movt {register}, #{high}"] * bool(high)]

    def _addition(self, register: str, amount: int) -> list[str]:
        pieces = [abs(amount) & mask for mask in (0xFFF, 0xFF << 12, 0xFF << 20)]
        return [f"{'add' if amount > 0 else 'sub'} {register}, {register}, #{piece}" for piece in pieces if piece]

    def _count_into(self, register: str, count: int | str) -> list[str]:
        if isinstance(count, int):
            return self._constant(register, count)
        if count.startswith("@"):
            return [f"ldr {register}, [sp, #{count}]"]
        return [f"mov {register}, {count}"] * (count != register)

    def _loop(self, count: int | str, depth: int, label: int, body: list[str]) -> tuple[list[str], list[str]]:
        """What comes before and after a loop's body, within which loops go `depth` deep."""
        counter, t = f"[sp, #{self.local(f'counter{depth}')}]", self.temporary
        after = [f"ldr {t}, {counter}", f"subs {t}, #1", f"str {t}, {counter}", *self._branch_back(label, body)]
        return [*self._count_into(t, count), f"str {t}, {counter}"], after

    def _branch_back(self, label: int, body: list[str]) -> list[str]:
        return [f"bne {label}b"]
