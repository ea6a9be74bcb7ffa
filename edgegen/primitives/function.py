"""Any continuous function of one input. It is quantized to the smallest table that is close enough."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import NARROW_BITS, WIDE_BITS, Array, Format, Operation, compact
from edgegen.graph.formats import frac_bits_for
from edgegen.primitives.base import Elementwise, Need, Observed, Primitive, Site
from edgegen.primitives.table import Curve, Table

# The errors that a table may have, beyond rounding. Over all inputs they are shares of the result's range, or in an
# int32 result, which is used over many decades, of each value itself.
RMS_ERROR, WIDE_RMS_ERROR, PEAK_ERROR = 2**-14, 2**-13.5, 2**-9
TYPICAL_ERROR = 2**-12  # where the data lies, as a share of the result's standard deviation
PROBES = 1 << 12
# Near a pole the result saturates, so that its smallest values keep the other bits of 30.
POLE_BITS = 18
# An input is too coarse in 16 bits if one step of it can move the result by this share of its largest value.
COARSE_STEP = 2**-8


@dataclass(frozen=True)
class Function(Elementwise, Primitive):
    name = "function"
    label: str
    apply: Callable[[Array], Array]
    steep: bool = False  # changes ever faster towards zero, like a root, so small inputs need their bits
    spans_decades: bool = False  # its results span many decades, like a reciprocal's
    relative_precision: bool = False  # a logarithm of data whose smallest values would be only a few steps in 16 bits

    def evaluate(self, *inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.apply(inputs[0])

    def details(self) -> str:
        return self.label

    @property
    def is_square_root(self) -> bool:
        return self.apply is np.sqrt

    def needs(self, site: Site) -> list[Need]:
        relative_precision = self.relative_precision or (
            site.need.relative_precision and self.evaluate(np.zeros(1)).item() == 0
        )
        if self.is_square_root and site.varies_by_channel:
            # Two more fraction bits in a channel give its root one more, from the same table.
            return [
                Need(
                    WIDE_BITS,
                    True,
                    frozenset({len(site.shapes[0]) - 1}),
                    even=True,
                    relative_precision=relative_precision,
                )
            ]
        wide = relative_precision or self.steep or self._outruns_a_step(site)
        return [Need(WIDE_BITS if wide else NARROW_BITS, any_type=True, relative_precision=relative_precision)]

    def _outruns_a_step(self, site: Site) -> bool:
        """As the arctangent of a quotient does, whose rare huge values set the format."""
        seen = site.operands[0]
        x = np.append(_typical(seen), np.clip(0, seen.low.min(), seen.high.max()))
        rise = np.diff(self.evaluate(x + np.array([[0], [seen.magnitude_bound() * 2.0**-NARROW_BITS]])), axis=0)
        return bool((np.abs(rise) > COARSE_STEP * site.result.peak).any())

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        own, seen = site.formats[0], site.operands[0]
        x = replace(own, frac_bits=np.asarray(own.frac_bits.min()))
        probes = self._probes(x, int(min(float(seen.magnitude_bound() / x.scale), x.max_magnitude)))
        y = self._result_format(site, self.evaluate(probes * x.scale))
        curve = Curve(self.label, lambda integers: self.evaluate(integers * x.scale) / y.scale, x, y)
        with np.errstate(over="ignore"):
            table = _cheapest(
                curve, probes, x.encode(_typical(seen)), site.result, near_pole=y.is_wide and self.spans_decades
            )
        return table, replace(y, frac_bits=compact(y.frac_bits + (own.frac_bits - x.frac_bits) // 2))

    def _probes(self, x: Format, seen: int) -> Array:
        """Inputs at which a table is tried: over the whole format, and more within the calibrated range."""
        evenly = np.concatenate([[0, 1], _scattered(PROBES)])
        spans = [x.low + evenly * (x.high - x.low), (2 * evenly - 1) * seen, np.zeros(1)]
        if self.steep:
            decades = np.geomspace(1, x.max_magnitude + 1, PROBES)
            spans += [decades, -decades]
        return np.unique(np.clip(np.rint(np.concatenate(spans)), x.low, x.high)).astype(np.int64)

    def _result_format(self, site: Site, values: Array) -> Format:
        # Any two of these make 32 bits worth their longer table.
        wide = site.need.relative_precision or (
            site.need.any_type and sum([self.spans_decades, self.steep, site.need.wide]) >= 2
        )
        bits = WIDE_BITS if wide else min(site.need.bits, NARROW_BITS)
        values = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)
        low, high = values.min(), values.max()
        magnitude = max(-low, high)
        if 0 < magnitude < np.inf and self._levels_off():
            # All of the range is kept, whatever calibration saw, but for the last step below a power of two.
            return replace(Format.of(frac_bits_for(magnitude, 1 << bits), bits, signed=bool(low < 0)), known=True)
        if wide and self.steep and self.spans_decades:
            ends = np.abs(self.evaluate(np.array([site.operands[0].low.min(), site.operands[0].high.max()])))
            cap = np.nan_to_num(np.fmin(*ends), nan=np.inf) * 2.0**POLE_BITS or np.inf
            low, high = max(low, -cap), min(high, cap)
        return site.fit((low, high), bits=bits)

    def _levels_off(self) -> bool:
        """Like a Sigmoid, on both sides."""
        near, far = (self.evaluate(np.array([-distance, distance])) for distance in (1e12, 1e24))
        return not self.steep and bool(np.isfinite(far).all() and np.allclose(near, far))


def _scattered(count: int) -> Array:
    """Spread evenly over (0, 1), but on no grid that a table's knots might share."""
    return np.arange(1, count + 1) * (5**0.5 - 1) / 2 % 1


def _typical(seen: Observed) -> Array:
    """Values that are spread like the calibration's, with a bell for each channel."""
    share, channel = _scattered(PROBES), np.arange(PROBES) * seen.mean.size // PROBES
    deviations = np.log(share / (1 - share)) * 3**0.5 / np.pi
    return np.clip(seen.mean[channel] + deviations * seen.variance[channel] ** 0.5, seen.low.min(), seen.high.max())


def _cheapest(curve: Curve, probes: Array, typical: Array, result: Observed, *, near_pole: bool) -> Table:
    y = curve.y

    def usable(inputs: Array) -> tuple[Array, Array]:
        # Next to a saturated entry the line is cut short, but only far outside the calibrated range.
        exact = curve.exact(inputs)
        kept = np.abs(exact) <= min(
            max(y.max_magnitude / 2, result.peak / y.scale), y.max_magnitude * (0.5 if near_pole else 1)
        )
        return inputs[kept], exact[kept]

    def errors(table: Table, inputs: Array, exact: Array) -> Array:
        return np.append(np.maximum(np.abs(table.evaluate(inputs) - exact) - 1, 0), 0)

    everywhere, in_data = usable(probes), usable(typical)
    yardstick = np.append(np.abs(everywhere[1]), 0) + 1 if y.is_wide else y.max_magnitude + 1
    deviation = np.inf if y.is_wide else max(float(result.variance.mean() ** 0.5 / y.scale), 1 / TYPICAL_ERROR / 4)
    tried = []
    for table in curve.tables():
        overall = errors(table, *everywhere) / yardstick
        typically = _rms(errors(table, *in_data)) / deviation / TYPICAL_ERROR
        broadly = max(_rms(overall) / (WIDE_RMS_ERROR if y.is_wide else RMS_ERROR), overall.max() / PEAK_ERROR)
        if max(typically, broadly) <= 1:
            return table
        tried.append((max(typically, 1), broadly, table))
    # None is good enough, as around a pole. The data comes first, and a longer table must earn its length.
    best = min(each[:2] for each in tried)
    return next(
        table for typically, broadly, table in tried if typically <= 1.2 * best[0] and broadly <= 1.2 * max(best[1], 1)
    )


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
