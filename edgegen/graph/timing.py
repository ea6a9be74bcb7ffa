"""How a model that was made for a window or a clip runs on an endless signal, a hop at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edgegen.graph.arrays import Array

LONGER_CLIP = "export a longer clip, or give a longer --input-shape if its length is symbolic"  # a remedy


@dataclass(frozen=True)
class TimeAxis:
    """Of an input or an output, in ONNX's layout. A run takes or gives `hop` of the `length` steps that ONNX has."""

    axis: int
    hop: int
    length: int
    delay: int = 0  # the steps by which a stream's output is late

    @property
    def hops(self) -> int:
        """How many hops it takes to cover `length`."""
        return -(-self.length // self.hop)


def recordings(starts: Sequence[int], count: int) -> list[range]:
    """The numbers of each recording's samples, among the first `count`."""
    return [range(*ends) for ends in pairwise([*(start for start in starts if start < count), count])]


def joined(pieces: Array, axis: int) -> Array:
    """[pieces, *shape] as one signal, in which they follow each other along `axis` of that shape."""
    before, after = pieces.shape[1 : axis + 1], pieces.shape[axis + 2 :]
    return np.moveaxis(pieces, 0, axis).reshape(*before, -1, *after)


def cut_up(signal: Array, axis: int, length: int) -> Array:
    """The reverse of `joined`, into pieces of `length` steps. A shorter rest is left out."""
    steps = np.arange(signal.shape[axis] // length * length).reshape(-1, length)
    return np.moveaxis(signal.take(steps, axis), axis, 0)
