"""Challenge samples: ordinary inputs that are unlike any calibration sample.

People calibrate on what was easy to record. In use, a microphone is muted, a machine takes a knock, and a flag that was
never set is set. Each challenge is made from the calibration samples, so that it keeps their character. The ranges make
room for those that the user has promised, and the search mends the build wherever any challenge shows an error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from edgegen.graph import Array, Model, Port
from edgegen.options import Range
from edgegen.quantize.recording import Recording

MOST_SAMPLES, MACS_TO_SPEND = 24, 1 << 27  # on one challenge
QUIET_GAINS = (1e-3, 1e-1, 1e-2)
SPARSE_SHARES = (0.03, 0.3, 0.1)  # of a sparse sample's elements, that are not at rest
UP_SHARES = (0.5, 0.5, 1, 0, 0.5)  # of a shifted sample's channels, that go to the top of their range
LEAST_GAIN = 1.25  # the headroom covers samples that are no further than this below their stated range


class ChallengeKind(Enum):
    """The kinds of challenge, as a warning names them."""

    SILENCE = "silence"
    QUIET = "the samples made up to 60 dB quieter"
    SPARSE = "inputs that are mostly at rest"
    LOUD = "samples that reach the stated range"
    MOVED = "other values in a column that is constant in the calibration"
    LONG = "a long signal"


@dataclass(frozen=True)
class Challenge:
    kind: ChallengeKind
    recording: Recording

    @property
    def is_promised(self) -> bool:
        """A stated range and an endless signal are sure to come, so all ranges make room for them from the start."""
        return self.kind in (ChallengeKind.LOUD, ChallengeKind.LONG)


def challenges_for(
    model: Model, recording: Recording, sensors: Sequence[int], stated: Mapping[str, Range], *, is_made_up: bool
) -> Iterator[Challenge]:
    """`sensors` are the numbers of the inputs that measure something. The other inputs keep their values."""
    count = int(np.clip(MACS_TO_SPEND // max(sum(node.macs for node in model.graph.nodes), 1), 1, MOST_SAMPLES))
    # A model with state gets consecutive steps from the middle of the recording, and the state that it has there.
    first = max(len(recording) - count, 0) // 2
    numbers = (
        first + np.arange(min(count, len(recording))) if model.state else np.arange(count) * len(recording) // count
    )
    inputs = {i: _Sensor(model.inputs[i], recording.inputs[i], stated.get(model.inputs[i].name)) for i in sensors}
    changes: dict[ChallengeKind, Callable[[_Sensor, Array], Array | None]] = {
        ChallengeKind.SILENCE: _Sensor.silent,
        ChallengeKind.QUIET: _Sensor.quiet,
    }
    changes |= (
        {ChallengeKind.SPARSE: _Sensor.sparse}
        if is_made_up
        else {ChallengeKind.LOUD: _Sensor.loud, ChallengeKind.MOVED: _Sensor.moved}
    )
    for kind, change in changes.items():
        samples = [
            x[numbers[:1] if kind is ChallengeKind.SILENCE and not model.state else numbers] for x in recording.inputs
        ]
        changed = {i: x for i, sensor in inputs.items() if (x := change(sensor, samples[i])) is not None}
        if changed:
            samples = [inputs[i].held(changed[i]) if i in changed else x for i, x in enumerate(samples)]
            yield Challenge(kind, Recording.of(model, samples, [each[first] for each in recording.state]))


class _Sensor:
    """Changes the samples of one input. Each method gives None if its challenge does not apply."""

    def __init__(self, port: Port, samples: Array, stated: Range | None) -> None:
        self._port, self._samples, self._stated = port, samples, stated
        # A channel *rests* at zero, unless it stays far from there, as a pressure or an axis with gravity does.
        self._rest = np.zeros((1, *port.shape))
        for axes in self._all_but_channels():
            low, high = samples.min(axes, keepdims=True), samples.max(axes, keepdims=True)
            is_far = (low > (high - low) / 8) | (high < (low - high) / 8)
            self._rest = np.where(is_far & (self._rest == 0), samples.mean(axes, np.float64, keepdims=True), self._rest)

    def _all_but_channels(self) -> list[tuple[int, ...]]:
        """The axes of the samples to reduce over, for each axis that may hold the channels: the last, or the first."""
        time = self._port.time.axis if self._port.time else None
        long = [axis + 1 for axis, size in enumerate(self._port.shape) if size > 1 and axis != time]
        channels = dict.fromkeys([*long[-1:], *long[:1]] or [-1])
        return [tuple(axis for axis in range(self._samples.ndim) if axis != kept) for kept in channels]

    def _cycling(self, values: Sequence[float] | Array, count: int) -> Array:
        """One of `values` for each sample."""
        return np.resize(values, count).reshape(-1, *[1] * len(self._port.shape))

    def silent(self, x: Array) -> Array:
        return np.broadcast_to(self._rest, x.shape)

    def quiet(self, x: Array) -> Array:
        # Each level lasts for a stretch, since the samples may be the steps of a signal.
        gains = self._cycling(np.repeat(QUIET_GAINS, -(-len(x) // len(QUIET_GAINS))), len(x))
        # A sample that is quiet already gets only as far below the loudest as the others do.
        peaks = np.abs(x - self._rest).max(tuple(range(1, x.ndim)), keepdims=True)
        return self._rest + (x - self._rest) * np.minimum(gains * peaks.max() / np.where(peaks > 0, peaks, 1), 1)

    def sparse(self, x: Array) -> Array:
        """As a spectrogram is: most elements are near zero, and the others of any size."""
        random = np.random.default_rng(0)
        is_active = random.random(x.shape) < self._cycling(SPARSE_SHARES, len(x))
        return self._rest + (x - self._rest) * is_active * 10 ** random.uniform(-2, 0, x.shape)

    def loud(self, x: Array) -> Array | None:
        """Every fourth sample is a shifted one, and the others are scaled up."""
        if not self._stated:
            return None
        scaled, shifted = self._scaled_up(x, *self._stated), self._shifted(x, *self._stated)
        if scaled is None or shifted is None:
            return shifted if scaled is None else scaled
        return np.where(self._cycling([0, 0, 0, 1], len(x)), shifted, scaled)

    def _scaled_up(self, x: Array, low: Array, high: Array) -> Array | None:
        """Of three samples, two just reach the range: one grows from its rest, and one from zero. One goes part way."""
        centre = np.where(self._cycling([0, 1, 0], len(x)), 0, self._rest).clip(low, high)
        with np.errstate(divide="ignore", invalid="ignore"):
            room = np.where(x > centre, high - centre, low - centre) / (x - centre)
        gains = np.where(np.isfinite(room) & (room > 0), room, np.inf).reshape(len(x), -1).min(axis=1)
        gains = np.where(np.isfinite(gains), np.maximum(gains, 1), 1) ** np.resize([1, 1, 0.5], len(x))
        return centre + (x - centre) * self._cycling(gains, len(x)) if gains.max() > LEAST_GAIN else None

    def _shifted(self, x: Array, low: Array, high: Array) -> Array | None:
        """Each channel is moved to one end of its range, as when a sensor sticks or one reading runs away."""
        axes = min(self._all_but_channels(), key=lambda axes: self._samples.min(axes).size)
        spans = np.ptp(self._samples.astype(np.float64), axes, keepdims=True)
        if self._port.is_pcm or (LEAST_GAIN * spans >= high - low).all():  # a microphone passes no offset
            return None
        within = tuple(axis for axis in axes if axis)
        goes_up = np.random.default_rng(0).random((len(x), *spans.shape[1:])) < self._cycling(UP_SHARES, len(x))
        return x + np.where(goes_up, high - x.max(within, keepdims=True), low - x.min(within, keepdims=True))

    def moved(self, x: Array) -> Array | None:
        """A flag is flipped, and any other constant goes to the far end of its range, or else grows by a quarter."""
        samples, is_constant = self._samples, np.zeros(self._port.shape, bool)
        for axes in self._all_but_channels():
            is_constant = is_constant | (np.ptp(samples, axes, keepdims=True) == 0)[0]
        if len(samples) == 1 or not is_constant.any() or not samples.any():
            return None
        other = np.where(x == 0, min(1, np.abs(samples).max()), np.where(x == 1, 0, 1.25 * x))
        if self._stated:
            low, high = self._stated
            other = np.where(high - x > x - low, high, low)
        # Constant columns take turns, if they are elements of a vector. A channel moves as a whole.
        turn = np.cumsum(is_constant).reshape(is_constant.shape) if len(self._port.sample_shape) == 1 else np.array(0)
        turns = min(len(x), int(turn.max()) or 1)
        return np.where(is_constant & (turn % turns == self._cycling(np.arange(turns), len(x))), other, x)

    def held(self, x: Array) -> Array:
        """What the input can really be given: within its range, and on the steps of a sensor's counts."""
        port = self._port
        x = x.clip(*self._stated) if self._stated else x
        if port.is_pcm:
            x = np.rint(x * 32768).clip(-32768, 32767) / 32768
        elif port.stored_as:
            x = port.in_onnx_order(np.rint(port.to_graph(x)) * port.gain + port.offset)
        return x.astype(self._samples.dtype)
