"""The assembly of ARMv8.1-M with Helium: vectors, predicates and loops that cost nothing."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from edgegen.graph import Format
from edgegen.kernels.arm.helium.reordering import scheduled
from edgegen.kernels.arm.thumb.assembler import Advance, Assembly

VECTOR_BYTES = 16
LANES, WIDE_LANES = 8, 4  # of 16 bits, and of 32
UNROLLED_INSTRUCTIONS = 96  # which with a tile's start and end keep a loop within 512 bytes
FIRST_SAVED_VECTOR = 4
_SIZES = {1: "b", 2: "h", 4: "w"}


class VectorAssembly(Assembly):
    """The innermost loops count in lr, and those around them in `counters` as far as these go."""

    def __init__(self, parameters: Mapping[str, str], temporary: str = "r12", counters: Sequence[str] = ()) -> None:
        super().__init__(parameters)
        self.temporary, self._counters = temporary, counters

    def load(self, vector: str, pointer: str, dtype: str, lanes: int, *, masked: bool = False) -> None:
        """Widens the elements to their lanes, and moves past them. To widen, `pointer` must be below r8."""
        bits, item = 8 * VECTOR_BYTES // lanes, item_bytes(dtype)
        kind = "s" if dtype.startswith("int") and 8 * item < bits else "u"
        self._access(f"vldr{_SIZES[item]}", f"{kind}{bits} {vector}", pointer, item, lanes, masked)

    def store(self, vector: str, pointer: str, dtype: str, lanes: int, *, masked: bool = False) -> None:
        item = item_bytes(dtype)
        self._access(f"vstr{_SIZES[item]}", f"{8 * VECTOR_BYTES // lanes} {vector}", pointer, item, lanes, masked)

    def mask(self, active: range, lanes: int) -> None:
        """A masked load touches no memory for the other lanes, and gives zeros there."""
        width = VECTOR_BYTES // lanes
        self.constant(self.temporary, (1 << active.stop * width) - (1 << active.start * width))
        self(f"vmsr p0, {self.temporary}")

    def fill(self, vector: str, value: int, lanes: int) -> None:
        self.constant(self.temporary, value)
        self(f"vdup.{8 * VECTOR_BYTES // lanes} {vector}, {self.temporary}")

    def clamping(self, format: Format, lanes: int) -> list[str]:
        """Puts the bounds in q6 and q7, and gives the instructions that hold q0 within them."""
        self.fill("q6", format.low, lanes)
        self.fill("q7", format.high, lanes)
        bits = 8 * VECTOR_BYTES // lanes
        return [f"vmax.s{bits} q0, q0, q6", f"vmin.s{bits} q0, q0, q7"]

    def narrowed(self, total: Sequence[str], shift: int, format: Format) -> str:
        """Shifts and saturates a sum in one core register or two. The last of them gets the result."""
        if len(total) > 1:
            self(f"sqshll {', '.join(total)}, #{32 - shift}")
            shift = 0
        self.saturate(total[-1], total[-1], shift, format, self.temporary)
        return total[-1]

    @contextmanager
    def for_each_vector(self, count: str, lanes: int) -> Iterator[None]:
        """A loop over the elements that the register `count` has, whose last trip leaves out the lanes beyond them."""
        label = self.label()
        self(f"dlstp.{8 * VECTOR_BYTES // lanes} lr, {count}", f"{label}:")
        yield
        self(f"letp lr, {label}b")
        self._nested[-1] = max(self._nested[-1], 1)

    def times(self, count: int | str, size: int, budget: int) -> Iterator[None]:
        """Has a block of `size` instructions written `count` times, or once within a loop."""
        if isinstance(count, int) and count * size <= budget:
            yield from [None] * count
        else:
            with self.repeat(count):
                yield

    def _access(self, mnemonic: str, rest: str, pointer: str, item: int, lanes: int, masked: bool) -> None:
        access = f"vpst; {mnemonic}t.{rest}" if masked else f"{mnemonic}.{rest}"
        self(Advance(pointer, item * lanes, access, range(-127 * item, 128 * item, item)))

    def _saved_vectors(self) -> range:
        used = [int(number) for number in re.findall(r"\bq(\d)\b", " ".join(self._lines(self._items)))]
        return range(FIRST_SAVED_VECTOR, max(used) + 1)

    def _saved_below(self) -> int:
        return len(self._saved_vectors()) * VECTOR_BYTES

    def _framed(self, body: list[str], size: int) -> list[str]:
        entry, *middle, release, leave = super()._framed(list(scheduled(body)), size)
        if not (vectors := self._saved_vectors()):
            return [entry, *middle, release, leave]
        saved = f"{{d{2 * vectors.start}-d{2 * vectors.stop - 1}}}"
        return [
            entry,
            f"vpush {saved}",
            *middle,
            *[f"add sp, #{size}"] * bool(size),
            f"vpop {saved}",
            "add sp, #16",
            leave,
        ]

    def _loop(self, count: int | str, depth: int, label: int, body: list[str]) -> tuple[list[str], list[str]]:
        if depth == 0:
            return self._count_into("lr", count), [f"le lr, {label}b"]
        if depth > len(self._counters):
            return super()._loop(count, depth, label, body)
        counter = self._counters[depth - 1]
        return self._count_into(counter, count), [f"subs {counter}, #1", f"bne {label}b"]


def item_bytes(dtype: str) -> int:
    return int(dtype.rpartition("int")[2]) // 8
