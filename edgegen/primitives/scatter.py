"""Writing slices along an axis, at a list of indices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import WIDE_BITS, Access, Array, Format, Operation, Shape, Tensor
from edgegen.graph.formats import frac_bits_for
from edgegen.primitives.base import UNBOUNDED, WIDE_HEADROOM, Need, Site, along_errors
from edgegen.primitives.gather import Indexed

COMBINATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "replace": lambda old, new: new,
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
}


@dataclass(frozen=True, eq=False)
class Scatter(Indexed):
    """The operands are the data, the updates and a vector of indices. `kind` is one of COMBINATIONS.

    The updates are made in order, and each saturates at `limits`. Over integers, all values share one format.
    """

    name = "scatter"
    keeps_format = True
    kind: str = "replace"
    limits: tuple[float, float] = UNBOUNDED

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        data, updates = (np.moveaxis(x, self.axis + 1, 1) for x in inputs[:2])
        result, positions = np.array(data, np.result_type(data, updates)), self._positions(inputs[0], inputs[2])
        for samples, chosen in _turns(positions, data.shape[1]):
            targets = samples, positions[samples, chosen]
            result[targets] = np.clip(COMBINATIONS[self.kind](result[targets], updates[samples, chosen]), *self.limits)
        return np.moveaxis(result, 1, self.axis + 1)

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return Access(mixes=(self.axis,), in_place=(0,))

    def is_integer_valued(self, *inputs: bool) -> bool:
        return inputs[0] and inputs[1]

    def details(self) -> str:
        return f"{self.kind} axis {self.axis}"

    def backward(self, gradient: Array, exact: Sequence[Array], ours: Sequence[Array]) -> list[Array]:
        """A value matters as much as the element that it ends up in, if it does end up there."""
        data, updates, indices = ours
        positions, axis = self._positions(data, indices), self.axis + 1
        positions = np.expand_dims(positions, [each for each in range(1, data.ndim) if each != axis])
        of_data, of_updates = gradient, np.take_along_axis(gradient, positions, axis)
        if self.kind != "add":
            result = self.evaluate(*ours)
            of_data = of_data * (result == data)
            of_updates = of_updates * (np.take_along_axis(result, positions, axis) == updates)
        return [of_data, of_updates, along_errors(self, gradient, exact, [*exact[:2], indices], axis=None)[2]]

    def needs(self, site: Site) -> list[Need]:
        values = Need(WIDE_BITS, any_type=True) if self.kind == "add" else replace(site.need, axes=frozenset())
        return [values, values, self._of_indices(site)]

    def quantize(self, site: Site) -> tuple[Operation, Format]:
        """A cache keeps its format, so that only the new slices are touched."""
        self._make_indices_integers(site)
        if site.destination and site.formats[0].fits(site.destination):
            result = site.destination
        elif self.kind == "add":
            result = _for_sums(site)
        else:
            lows, highs = zip(*(format.real_range for format in site.formats[:2]), strict=True)
            result = site.fit((min(map(np.min, lows)), max(map(np.max, highs))))
        site.formats[:2] = result, result
        return replace(self, limits=(result.low, result.high)), result


def _for_sums(site: Site) -> Format:
    """An int32, so that the rounding of many updates adds up to little. They may cancel, so each needs room too."""
    if site.node.output.integer_valued:
        return Format.of(0, WIDE_BITS)
    magnitude = WIDE_HEADROOM * max(seen.peak * seen.headroom for seen in [*site.operands[:2], site.result]) or 1.0
    return Format.of(frac_bits_for(magnitude, (1 << WIDE_BITS) - 1), WIDE_BITS)


def _turns(positions: Array, size: int) -> list[tuple[Array, ...]]:
    """Splits [samples, updates] into groups with no position twice in a sample. Earlier updates come first."""
    targets = (positions + size * np.arange(len(positions))[:, None]).reshape(-1)
    order = np.argsort(targets, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    groups = np.split(order[np.argsort(turns, kind="stable")], np.cumsum(np.bincount(turns))[:-1])
    return [np.unravel_index(group, positions.shape) for group in groups]
