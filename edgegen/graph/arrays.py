"""Shapes, and arrays that broadcast over a tensor."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

ALIGNMENT = 4  # in bytes, of every buffer and every constant


def compact(values: ArrayLike) -> Array:
    """The smallest array that broadcasts to `values`: of the same rank, or 0-d when all are equal."""
    array = np.asarray(values)
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if array.shape[axis] > 1 and (array.strides[axis] == 0 or (array == first).all()):
            array = first
    return array.reshape(()) if array.size == 1 else array


def with_rank(values: ArrayLike, rank: int) -> Array:
    array = np.asarray(values)
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def varying_axes(array: Array, rank: int) -> frozenset[int]:
    """The axes of a tensor of `rank` along which the compact `array` is not constant."""
    return frozenset(axis for axis, size in enumerate(with_rank(array, rank).shape) if size > 1)


def by_channel(array: Array, shape: Shape) -> Array | None:
    """One value for each element of the last axis, or None if `array` varies along another."""
    if varying_axes(array, len(shape)) - {len(shape) - 1}:
        return None
    return np.broadcast_to(array.reshape(-1), shape[-1:])


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """`shape` as three sizes: all before `axis`, the axis itself, and all after it."""
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def even_spacing(positions: Array) -> int | None:
    """How far each position lies beyond the one before, if that is the same for all and above zero."""
    gaps = np.unique(np.diff(positions)) if len(positions) > 1 else np.array([1])
    return int(gaps[0]) if len(gaps) == 1 and gaps[0] > 0 else None


def round_half_away(values: ArrayLike) -> Array:
    array = np.asarray(values, np.float64)
    return np.trunc(array + np.copysign(0.5, array))


def shape_text(shape: tuple[object, ...]) -> str:
    return f"[{','.join(map(str, shape))}]"


def float_order(values: Array) -> Array:
    """Each float32's place among all of them, counted from zero: its bits, with the sign applied. NaN stays NaN."""
    with np.errstate(over="ignore"):
        singles = np.asarray(values, np.float32)
    places = np.abs(singles).view(np.int32).astype(np.float64)
    return np.where(np.isnan(singles), np.nan, np.copysign(places, singles))
