"""The samples as the ONNX model takes them: whole windows or clips, a recording at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgegen.graph import Array
from edgegen.graph.interpreter import concatenated

VALUES_PER_BATCH = 1 << 23


@dataclass(frozen=True)
class Wholes:
    """Sliding windows overlap, so `arrays` may be views of far fewer values. Never copy one whole."""

    arrays: Sequence[Array]  # for each input, samples first
    recordings: Sequence[range]  # the samples of each that count
    has_state: bool  # whether a sample's outputs depend on the recording's earlier samples

    def batches(self) -> Iterator[list[Array]]:
        """The samples that count, in order. Each batch is to be run from a fresh state."""
        if self.has_state:
            yield from map(self._recording, self.recordings)
            return
        numbers, count = self._numbers, max(1, VALUES_PER_BATCH // sum(x[0].size for x in self.arrays))
        for first in range(0, len(numbers), count):
            yield [x[numbers[first : first + count]] for x in self.arrays]

    def outputs(self, run: Callable[[list[Array]], Sequence[Array]]) -> list[Array]:
        return concatenated(map(run, self.batches()))

    def around(self, wanted: Array | None) -> tuple[list[Array], Array | None]:
        """One batch to look for an error in, and its part of `wanted`, which has a flag for each sample that counts."""
        if wanted is None:
            return next(self.batches()), None
        numbers = self._numbers[wanted]
        if not self.has_state:
            return [x[numbers] for x in self.arrays], None
        recording = max(self.recordings, key=lambda each: np.isin(numbers, each).sum())
        return self._recording(recording), np.isin(recording, numbers)

    @property
    def _numbers(self) -> Array:
        return np.concatenate([np.arange(each.start, each.stop) for each in self.recordings])

    def _recording(self, samples: range) -> list[Array]:
        return [x[samples.start : samples.stop] for x in self.arrays]
