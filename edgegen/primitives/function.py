"""Any continuous function of one input. It is quantized to the cheapest table that is close enough."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import NARROW_BITS, WIDE_BITS, Array, Format, Operation, compact
from edgegen.graph.formats import frac_bits_for
from edgegen.primitives.base import WIDE_HEADROOM, Elementwise, Need, Observed, Primitive, Site
from edgegen.primitives.choices import Choice
from edgegen.primitives.table import Curve, Table

# The errors that a plain table may have, beyond rounding. Over all inputs they are shares of the result's range, or
# of each value itself in an int32 result that spans decades.
RMS_ERROR, RELATIVE_RMS_ERROR, PEAK_ERROR = 2**-14, 2**-13.5, 2**-9
TYPICAL_ERROR = 2**-12  # where the data lies, as a share of the result's standard deviation
FINER, FINEST = 1 / 8, 1 / 512  # what is left of all three in a finer table, and in the finest
PROBES = 1 << 12
# Near a pole the result saturates, so that its smallest values keep the other bits of 30.
POLE_BITS = 18
DECADES_HEADROOM = 16  # for an int32 result that spans decades, and so easily leaves those that calibration saw


@dataclass(frozen=True)
class Function(Elementwise, Primitive):
    name = "function"
    label: str
    apply: Callable[[Array], Array]
    steep: bool = False  # changes ever faster towards zero, like a root, so small inputs need their bits
    spans_decades: bool = False  # its results do, like a reciprocal's

    @property
    def choices(self) -> Choice:
        return Choice.WIDE_RESULT | Choice.FINER_TABLE | Choice.FINEST_TABLE

    def evaluate(self, *inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.apply(inputs[0])

    def details(self) -> str:
        return self.label

    @property
    def is_square_root(self) -> bool:
        return self.apply is np.sqrt

    @property
    def is_root(self) -> bool:
        return self.steep and self.evaluate(np.zeros(1)).item() == 0

    @property
    def has_pole(self) -> bool:
        return self.steep and self.spans_decades

    def needs(self, site: Site) -> list[Need]:
        if self.is_square_root and site.varies_by_channel:
            # Two more fraction bits in a channel give its root one more, from the same table.
            return [Need(WIDE_BITS, True, frozenset({len(site.shapes[0]) - 1}), even=True)]
        return [Need(WIDE_BITS if self.steep else NARROW_BITS, any_type=True)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        own, seen = site.formats[0], site.operands[0]
        x = replace(own, frac_bits=np.asarray(own.frac_bits.min()))
        probes = self._probes(x, int(min(float(seen.magnitude_bound() / x.scale), x.max_magnitude)))
        y = self._result_format(site, self.evaluate(probes * x.scale))
        curve = Curve(self.label, lambda integers: self.evaluate(integers * x.scale) / y.scale, x, y)
        tolerance = Tolerance(
            FINEST if Choice.FINEST_TABLE in site.choices else FINER if Choice.FINER_TABLE in site.choices else 1,
            is_relative=y.is_wide and (self.spans_decades or self.is_root),
            near_pole=y.is_wide and self.spans_decades,
        )
        with np.errstate(over="ignore"):
            table = _cheapest(curve, probes, x.encode(_typical(seen)), site, tolerance)
        return table, replace(y, frac_bits=compact(y.frac_bits + (own.frac_bits - x.frac_bits) // 2))

    def _probes(self, x: Format, seen: int) -> Array:
        """Inputs at which a table is tried: over the whole format, and more within the calibrated range."""
        evenly = np.concatenate([[0, 1], _scattered(PROBES)])
        spans = [x.low + evenly * (x.high - x.low), (2 * evenly - 1) * seen, np.zeros(1)]
        if self.steep or (x.is_wide and self.levels_off):  # even probes would miss all that happens near zero
            decades = np.geomspace(1, x.max_magnitude + 1, PROBES)
            spans += [decades, -decades]
        return np.unique(np.clip(np.rint(np.concatenate(spans)), x.low, x.high)).astype(np.int64)

    def _result_format(self, site: Site, values: Array) -> Format:
        # 1/x of a 15-bit value needs 30 bits: 15 for its range and 15 for its precision.
        bits = WIDE_BITS if self.has_pole and site.need.any_type else site.chosen_bits
        values = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)
        low, high = values.min(), values.max()
        magnitude = max(-low, high)
        if 0 < magnitude < np.inf and self.levels_off:
            # All of the range is kept, whatever calibration saw, but for the last step below a power of two.
            return replace(Format.of(frac_bits_for(magnitude, 1 << bits), bits, signed=bool(low < 0)), known=True)
        if Choice.TIGHT_RANGE in site.choices and site.need.is_output and low >= 0:
            bits = WIDE_BITS + 1
        if bits >= WIDE_BITS and self.has_pole:
            ends = np.abs(self.evaluate(np.array([site.operands[0].low.min(), site.operands[0].high.max()])))
            cap = np.nan_to_num(np.fmin(*ends), nan=np.inf) * 2.0**POLE_BITS or np.inf
            low, high = max(low, -cap), min(high, cap)
        return site.fit((low, high), bits=bits, wide_headroom=DECADES_HEADROOM if self.spans_decades else WIDE_HEADROOM)

    @property
    def levels_off(self) -> bool:
        """Like a Sigmoid, on both sides."""
        near, far = (self.evaluate(np.array([-distance, distance])) for distance in (1e12, 1e24))
        return not self.steep and bool(np.isfinite(far).all() and np.allclose(near, far))


@dataclass(frozen=True)
class Tolerance:
    share: float  # of the errors that a plain table may have
    is_relative: bool
    near_pole: bool


def _scattered(count: int) -> Array:
    """Spread evenly over (0, 1), but on no grid that a table's knots might share."""
    return np.arange(1, count + 1) * (5**0.5 - 1) / 2 % 1


def _typical(seen: Observed) -> Array:
    """Values that are spread like the calibration's, with a bell for each channel."""
    share, channel = _scattered(PROBES), np.arange(PROBES) * seen.mean.size // PROBES
    deviations = np.log(share / (1 - share)) * 3**0.5 / np.pi
    return np.clip(seen.mean[channel] + deviations * seen.variance[channel] ** 0.5, seen.low.min(), seen.high.max())


def _cheapest(curve: Curve, probes: Array, typical: Array, site: Site, tolerance: Tolerance) -> Table:
    y, result = curve.y, site.result

    def usable(inputs: Array) -> tuple[Array, Array]:
        # Next to a saturated entry the line is cut short, but only far outside the calibrated range.
        exact = curve.exact(inputs)
        kept = np.abs(exact) <= min(
            max(y.max_magnitude / 2, result.peak / y.scale), y.max_magnitude * (0.5 if tolerance.near_pole else 1)
        )
        return inputs[kept], exact[kept]

    def errors(table: Table, inputs: Array, exact: Array) -> Array:
        return np.append(np.maximum(np.abs(table.evaluate(inputs) - exact) - 1, 0), 0)

    everywhere, in_data = usable(probes), usable(typical)
    full_scale = np.append(np.abs(everywhere[1]), 0) + 1 if tolerance.is_relative else y.max_magnitude + 1
    deviation = (
        np.inf if tolerance.is_relative else max(float(result.variance.mean() ** 0.5 / y.scale), 1 / TYPICAL_ERROR / 4)
    )
    rms_error, tried = RELATIVE_RMS_ERROR if tolerance.is_relative else RMS_ERROR, []
    for table in curve.tables(site.node.output.size):
        overall = errors(table, *everywhere) / full_scale
        typically = _rms(errors(table, *in_data)) / deviation / TYPICAL_ERROR / tolerance.share
        broadly = max(_rms(overall) / rms_error, overall.max() / PEAK_ERROR) / tolerance.share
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
