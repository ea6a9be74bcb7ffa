"""Finds the loops in a row's products: iterations that differ only in where they read."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from edgegen.kernels.arm.dsp.products import MultiplyAdd, code_bytes


class Piece(NamedTuple):
    """Products that run `trips` times. They start at these offsets, which move by the strides with each trip."""

    products: list[MultiplyAdd]
    x: int = 0
    weights: int = 0
    trips: int = 1
    x_stride: int = 0
    weights_stride: int = 0


def rolled(iterations: Sequence[Piece], budget: int) -> list[Piece]:
    """The same products, with each run of like iterations in about `budget` bytes of code."""
    pieces: list[Piece] = []
    for _, run in groupby((iteration for iteration in iterations if iteration.products), key=_pattern):
        for piece in _rolled_run(list(run), budget):
            if pieces and pieces[-1].trips == piece.trips == 1:
                pieces[-1].products.extend(piece.products)
            else:
                pieces.append(piece)
    return pieces


def _pattern(iteration: Piece) -> list[MultiplyAdd]:
    return [
        MultiplyAdd(total, x.moved(-iteration.x), weight.moved(-iteration.weights))
        for total, x, weight in iteration.products
    ]


def _rolled_run(run: list[Piece], budget: int) -> Iterator[Piece]:
    """The iterations that fill no trip come first, where they can take up the biases."""
    assert len({(b.x - a.x, b.weights - a.weights) for a, b in pairwise(run)}) <= 1, "like iterations are evenly spaced"
    most = max(1, budget // code_bytes(run[0].products))
    lengths = [length for length in range(1, min(most, len(run)) + 1) if length + len(run) % length <= most * 5 // 4]
    length = min(lengths, key=lambda length: (len(run) // length, len(run) % length))
    trips, first = divmod(len(run), length)
    if first:
        yield Piece(_products(run[:first]))
    body = Piece(_products(run[first : first + length]), run[first].x, run[first].weights)
    if trips > 1:
        following = run[first + length]
        body = body._replace(
            trips=trips, x_stride=following.x - body.x, weights_stride=following.weights - body.weights
        )
    yield body


def _products(iterations: Sequence[Piece]) -> list[MultiplyAdd]:
    return [product for iteration in iterations for product in iteration.products]
