"""Where time lies in a tensor, and how to cut some steps out of an array that broadcasts over it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import Array, Shape, Tensor, compact
from edgegen.graph.arrays import around, resized, with_rank


@dataclass(frozen=True)
class Timeline:
    """`axis` holds `length` steps, `repeats` times over: a dense layer sees [bins, time] as one axis of pixels."""

    axis: int
    length: int
    repeats: int = 1

    @property
    def own_axis(self) -> int:
        """The axis of time, once a shape that has repeats is `split`."""
        return self.axis if self.repeats == 1 else 1

    def shape(self, whole: Shape, steps: int) -> Shape:
        return resized(whole, self.axis, self.repeats * steps)

    def split(self, shape: Shape) -> tuple[int, int, int]:
        """`shape` as three sizes: all before time, time itself, and all after it."""
        outer, size, inner = around(shape, self.axis)
        return outer * self.repeats, size // self.repeats, inner

    def period(self, array: Array, rank: int) -> int:
        """After how many steps `array` repeats itself. That is the length if it is not seen twice."""
        if (by_step := self._by_step(array, rank)) is None:
            return 1
        rows = by_step.swapaxes(0, 1).reshape(self.length, -1)
        like_the_first = np.flatnonzero((rows[1 : self.length // 2 + 1] == rows[0]).all(axis=1)) + 1
        return next((int(p) for p in like_the_first if (rows[p:] == rows[:-p]).all()), self.length)

    def cut(self, array: Array, rank: int, steps: Array) -> Array:
        """`array` at `steps`. Beyond its ends, it repeats."""
        if (by_step := self._by_step(array, rank)) is None:
            return array
        chosen = by_step[:, steps % self.period(array, rank)]
        return compact(chosen.reshape(self.shape(with_rank(array, rank).shape, len(steps))))

    def some_of(self, tensor: Tensor, steps: Array) -> Tensor:
        """A new tensor like these steps of `tensor`."""
        rank = len(tensor.shape)
        format = replace(tensor.format, frac_bits=self.cut(tensor.format.frac_bits, rank, steps))
        value = None if tensor.value is None else self.cut(tensor.value, rank, steps)
        return replace(tensor, shape=self.shape(tensor.shape, len(steps)), value=value, quantized_as=format)

    def _by_step(self, array: Array, rank: int) -> Array | None:
        ranked = with_rank(array, rank)
        return None if ranked.shape[self.axis] == 1 else ranked.reshape(self.split(ranked.shape))
