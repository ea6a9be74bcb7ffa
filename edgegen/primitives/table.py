"""Any continuous one-input function, as an interpolated table."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import NARROW_BITS, WIDE_BITS, Array, Format, Operation
from edgegen.graph.formats import frac_bits_for
from edgegen.primitives.base import Elementwise, Need, Primitive, Site, rounding_shift

MAX_ENTRIES = 4097
# The smallest table is taken whose error is within these shares of the result's range. An int32 result is used
# over many decades, so its error counts against each value itself.
RMS_ERROR, WIDE_RMS_ERROR, PEAK_ERROR = 2**-14.5, 2**-12.5, 2**-9
PROBES = 1 << 14


@dataclass(frozen=True)
class Function(Elementwise, Primitive):
    name = "function"
    label: str
    apply: Callable[[Array], Array]
    steep: bool = False  # changes ever faster towards zero, like a root, so small inputs need their bits
    sweeping: bool = False  # its results span many decades, like a reciprocal's

    def evaluate(self, *inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.apply(inputs[0])

    def details(self) -> str:
        return self.label

    def needs(self, site: Site) -> list[Need]:
        return [Need(WIDE_BITS if self.steep else NARROW_BITS, any_type=True)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        x = site.formats[0]
        seen = site.operands[0].reach() / x.scale
        probes = self._probes(x, int(min(float(seen), x.reach)))
        result = self._result_format(site, self.evaluate(probes * x.scale))
        exact = np.nan_to_num(self.evaluate(probes * x.scale) / result.scale, nan=np.inf)
        inside = (result.low - 1 <= exact) & (exact <= result.high + 1)
        yardstick = np.abs(exact[inside]) + 1 if result.is_wide else result.reach + 1
        tables = []
        for table in self._tables(x, result):
            # Next to a saturated entry the line is cut short, but only far outside the calibrated range.
            usable = np.abs(exact[inside]) <= max(result.reach / 2, site.result.peak / result.scale)
            error = usable * np.maximum(np.abs(table.evaluate(probes[inside]) - exact[inside]) - 1, 0) / yardstick
            rms = float(np.sqrt(np.mean(error**2))) if error.size else 0.0
            if rms <= (WIDE_RMS_ERROR if result.is_wide else RMS_ERROR) and error.max(initial=0) <= PEAK_ERROR:
                return table, result
            tables.append((rms, table))
        return min(tables, key=lambda pair: pair[0])[1], result

    def _probes(self, x: Format, seen: int) -> Array:
        """Inputs at which a table is tried: over the whole format, and more where the data lies."""
        spans = [np.linspace(x.low, x.high, PROBES + 1), np.linspace(-seen, seen, PROBES - 1), np.zeros(1)]
        if self.steep:
            decades = np.geomspace(1, x.reach + 1, PROBES // 2)
            spans += [decades, -decades]
        return np.unique(np.clip(np.rint(np.concatenate(spans)), x.low, x.high)).astype(np.int64)

    def _result_format(self, site: Site, values: Array) -> Format:
        wide = self.sweeping and site.need.any_type and (site.need.wide or self.steep)
        bits = WIDE_BITS if wide else min(site.need.bits, NARROW_BITS)
        values = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)
        low, high = values.min(), values.max()
        reach = max(-low, high)
        if (
            not self.steep
            and 0 < reach < np.inf
            and np.abs(self.evaluate(np.array([-1e30, 1e30]))).max() <= 1e3 * reach
        ):
            # It levels off, like a Sigmoid. All of its range is kept, but for the last step below a power of two.
            return replace(Format.of(frac_bits_for(reach, 1 << bits), bits, signed=bool(low < 0)), known=True)
        return site.fit((low, high), bits=bits)

    def _tables(self, x: Format, result: Format) -> Iterator[Table]:
        """Candidates, the cheaper first. Even spacing is faster, so it may be twice as long."""
        limit = max(1, x.reach.bit_length())
        even = self._even_tables(x, result)
        growing = (self._table(_growing_knots(x, bits), x, result, bits) for bits in range(2, min(limit, 8)))
        candidates = [table for table in (*even, *growing) if len(table.entries) <= MAX_ENTRIES]
        yield from sorted(candidates, key=lambda t: len(t.entries) * (1 if t.octave_bits is None else 2))

    def _even_tables(self, x: Format, result: Format) -> Iterator[Table]:
        low, high = x.low, x.high
        for step_bits in range(max(1, x.reach.bit_length()), -1, -1):
            if (high - low) >> step_bits > 4 * MAX_ENTRIES:
                return
            knots = np.arange(low >> step_bits, (high >> step_bits) + 2) << step_bits
            yield (table := self._table(knots, x, result, None))
            if len(knots) > 1024:  # fine enough to trust where it found the function flat
                low, high = max(low, int(table.knots[0])), min(high, int(table.knots[-1]))

    def _table(self, knots: Array, x: Format, result: Format, octave_bits: int | None) -> Table:
        """The table over `knots`, without the ends at which the function is flat."""
        entries = result.encode(self.evaluate(knots * x.scale))
        changes = np.flatnonzero(np.diff(entries))
        kept = slice(changes[0], changes[-1] + 3) if changes.size else slice(0, 2)
        return Table(self.label, knots[kept], entries[kept], octave_bits)


def _growing_knots(x: Format, octave_bits: int) -> Array:
    """Knots that lie 2**octave_bits to an octave on both sides of zero, like floating-point numbers."""
    octave = np.arange(1 << octave_bits, 2 << octave_bits)
    positive = np.concatenate([np.arange(1, 1 << octave_bits), *(octave << e for e in range(33 - octave_bits))])
    knots = np.concatenate([-positive[::-1], [0], positive])
    return knots[np.searchsorted(knots, x.low, "right") - 1 : np.searchsorted(knots, x.high, "right") + 1]


@dataclass(frozen=True, eq=False)
class Table(Elementwise):
    """Straight lines between `entries` at `knots`, which are a power of two apart; flat beyond the ends.

    The knots are evenly spaced, or lie 2**octave_bits to an octave.
    """

    name = "table"
    label: str
    knots: Array
    entries: Array
    octave_bits: int | None

    def shape(self, *inputs: tuple[int, ...]) -> tuple[int, ...]:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        x = np.clip(inputs[0], self.knots[0], self.knots[-1] - 1)
        segment = np.searchsorted(self.knots, x, "right") - 1
        step_bits = np.log2(np.diff(self.knots)).astype(np.int64)
        rise = np.diff(self.entries)[segment] * (x - self.knots[segment])
        return self.entries[segment] + rounding_shift(rise, step_bits[segment])

    def constants(self) -> dict[str, Array]:
        return {"entries": self.entries}

    def details(self) -> str:
        return self.label
