"""The fast Fourier transform over integers, which every kernel must equal.

It decimates in time: the points are stored in digit-reversed order, and each stage then joins `radix` neighbouring
transforms into one, in place. Data has 32 bits and twiddle factors 16. Their product keeps its upper 32 bits, which
halves it, and so does every stage but the first, which has no twiddle factors. Complex numbers lie along a last axis.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from edgegen.graph import Array

RADICES = (4, 2, 3, 5)  # in the order of the stages
ONE = 1 << 15  # in a twiddle factor
SIN_60, COS_72, SIN_72, COS_144, SIN_144 = (
    round(ONE * wave(np.radians(degrees)))
    for wave, degrees in [(np.sin, 60), (np.cos, 72), (np.sin, 72), (np.cos, 144), (np.sin, 144)]
)


@dataclass(frozen=True)
class Stage:
    radix: int
    span: int  # the length of the transforms that it joins

    @property
    def twiddles(self) -> Array:
        """[span, radix - 1, 2]. Negated, since int16 holds -1 but not 1, which is all that a constant meets."""
        turns = np.outer(np.arange(self.span), np.arange(1, self.radix)) / (self.span * self.radix)
        return _as_int16(-np.exp(-2j * np.pi * turns))


def stages_of(length: int) -> list[Stage]:
    """Empty unless `length` is made of 2, 3 and 5."""
    stages, span = [], 1
    for radix in RADICES:
        while length % (span * radix) == 0:
            stages.append(Stage(radix, span))
            span *= radix
    return stages if span == length else []


def digit_reversal(stages: list[Stage]) -> Array:
    """Where each point is stored before the first stage."""
    radices = [stage.radix for stage in stages]
    return np.arange(prod(radices)).reshape(radices[::-1]).T.reshape(-1)


def largest_sum(magnitudes: Array, stages: list[Stage]) -> float:
    """What no value exceeds in any stage, rounding aside, if the stored points have at most these `magnitudes`."""
    largest = 0.0
    for stage in stages:
        magnitudes = magnitudes.reshape(-1, stage.radix).sum(axis=1) / (2 if stage.span > 1 else 1)
        largest = max(largest, magnitudes.max())
    return largest


def transform(data: Array, stages: list[Stage]) -> Array:
    """[..., length, 2], from digit-reversed order to natural order."""
    for stage in stages:
        first, *others = np.moveaxis(data.reshape(-1, stage.radix, stage.span, 2), 1, 0)
        if stage.span > 1:
            twiddles = stage.twiddles
            first, others = first >> 1, [-_half_product(x, twiddles[:, leg]) for leg, x in enumerate(others)]
        data = np.stack(_BUTTERFLIES[stage.radix](first, *others), axis=1).reshape(data.shape)
    return data


def unpacking_twiddles(length: int) -> Array:
    """For `unpacked`, after a transform of `length`."""
    return _as_int16(-1j * np.exp(-1j * np.pi * np.arange(length // 2 + 1) / length))


def unpacked(data: Array) -> Array:
    """Half the spectrum of a real signal, from the transform that took each two of its samples as a complex one."""
    length = data.shape[-2]
    bins = np.arange(length // 2 + 1)
    own, mirrored = data[..., bins, :], data[..., -bins, :] * [1, -1]
    even, odd = (own + mirrored) >> 1, _half_product(own - mirrored, unpacking_twiddles(length))
    spectrum = np.empty((*data.shape[:-2], length + 1, 2), np.int64)
    spectrum[..., length - bins, :] = (even - odd) * [1, -1]
    spectrum[..., bins, :] = even + odd
    return spectrum


def _as_int16(factors: Array) -> Array:
    return np.minimum(np.rint(ONE * np.stack([factors.real, factors.imag], -1)), ONE - 1).astype(np.int64)


def _half_product(x: Array, twiddle: Array) -> Array:
    return (x * twiddle[..., :1] >> 16) + _times_i(x * twiddle[..., 1:] >> 16)


def _times_i(x: Array) -> Array:
    return x[..., ::-1] * [-1, 1]


def _scaled(x: Array, factor: int) -> Array:
    return 2 * (x * factor >> 16)


def _radix_2(a: Array, b: Array) -> list[Array]:
    return [a + b, a - b]


def _radix_3(a: Array, b: Array, c: Array) -> list[Array]:
    along, across = a - ((b + c) >> 1), _times_i(_scaled(b - c, SIN_60))
    return [a + b + c, along - across, along + across]


def _radix_4(a: Array, b: Array, c: Array, d: Array) -> list[Array]:
    even, odd, along, across = a + c, b + d, a - c, _times_i(b - d)
    return [even + odd, along - across, even - odd, along + across]


def _radix_5(a: Array, b: Array, c: Array, d: Array, e: Array) -> list[Array]:
    along1 = a + _scaled(b + e, COS_72) + _scaled(c + d, COS_144)
    along2 = a + _scaled(b + e, COS_144) + _scaled(c + d, COS_72)
    across1 = _times_i(_scaled(b - e, SIN_72) + _scaled(c - d, SIN_144))
    across2 = _times_i(_scaled(b - e, SIN_144) - _scaled(c - d, SIN_72))
    return [a + b + c + d + e, along1 - across1, along2 - across2, along2 + across2, along1 + across1]


_BUTTERFLIES: dict[int, Callable[..., list[Array]]] = {2: _radix_2, 3: _radix_3, 4: _radix_4, 5: _radix_5}
