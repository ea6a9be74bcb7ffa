"""Packs a convolution's constants in reading order, for a block of filters at a time.

A block has its biases, then its weights, then any residual gains and shifts. It is an integer of words.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from edgegen.graph import Array
from edgegen.kernels.arm.operands import (
    WORD,
)
from edgegen.kernels.arm.thumb.lines import always_sees_image
from edgegen.kernels.common.kernel import BlockRun, Constant, Layer
from edgegen.kernels.common.panels import is_cut_between_groups
from edgegen.primitives import IntConv


@dataclass(frozen=True)
class Blocks:
    """`count` blocks of `width` filters, from filter `first` of each group."""

    first: int
    width: int
    count: int

    def filters(self, start: int) -> Iterator[slice]:
        for first in range(start + self.first, start + self.first + self.width * self.count, self.width):
            yield slice(first, first + self.width)


@dataclass(frozen=True)
class Packed:
    weights: Constant
    runs: tuple[BlockRun, ...]
    offsets: dict[Blocks, int]  # the blocks that the kernel is to compute, and where they start within a group


def blocks_of(filters: int, widest: int, unit: int = 1) -> list[Blocks]:
    """Blocks of `widest` filters, and narrower ones for the rest. A rest of just `unit` would be slow alone."""
    count, rest = divmod(filters, widest)
    narrow = [Blocks(count * widest, rest, 1)]
    if count and rest == unit and (widest + rest) % (2 * unit) == 0:
        count -= 1
        narrow = [Blocks(count * widest, (widest + rest) // 2, 2)]
    return [blocks for blocks in [Blocks(0, widest, count), *narrow] if blocks.width and blocks.count]


def narrow_conv(layer: Layer) -> IntConv | None:
    """The layer's convolution, if no operand is wide and each window has a tap inside the image."""
    op = layer.node.op
    if not isinstance(op, IntConv) or any(x.format.is_wide for x in layer.operands):
        return None
    if op.part is not None and op.shift.ndim:
        return None
    return op if always_sees_image(layer, op.window) else None


def has_adjacent_rows(layer: Layer, op: IntConv) -> bool:
    """Whether a window has several rows, each of which starts where the one before ends, as along a signal."""
    rows, cols, width = op.window.rows, op.window.cols, layer.operands[0].shape[2]
    spans_image = cols.kernel == width and cols.dilation == 1 and not cols.is_padded(width)
    return spans_image and rows.kernel > 1 and rows.dilation == op.groups == 1


def stored(values: Array, dtype: str) -> bytes:
    """Little-endian, modulo the type's range."""
    return np.asarray(values).astype(np.dtype(dtype).newbyteorder("<")).tobytes()


def padding(size: int) -> int:
    return -size % WORD


def biases(op: IntConv, values: Array) -> bytes:
    return stored(values, "int32" if op.part is None else "int64")


def epilogue_constants(op: IntConv, filters: slice) -> bytes:
    arrays = (array for array in (op.residual_gain, op.shift) if array is not None and array.ndim)
    return b"".join(stored(array[filters], "int32") for array in arrays)


def block_bytes(op: IntConv, filters: slice, bias: Array, weights: bytes) -> bytes:
    return b"".join([biases(op, bias), weights, bytes(padding(len(weights))), epilogue_constants(op, filters)])


def packed(
    layer: Layer, role: str, kinds: Sequence[Blocks], groups: int, block: Callable[[slice], bytes], slack: int = 0
) -> Packed:
    """Each group's blocks followed by `slack` bytes."""
    filters = layer.result.shape[3]
    starts = range(0, filters, filters // groups)
    by_group = [[b"".join(map(block, kind.filters(start))) for kind in kinds] for start in starts]
    constant = constant_of(layer, role, (piece for group in by_group for piece in [*group, bytes(slack)]))
    sizes, channels = [len(piece) for piece in by_group[0]], layer.operands[0].shape[3]
    offsets = dict(zip(kinds, accumulate(sizes, initial=0), strict=False))
    if is_cut_between_groups(groups, constant.bytes):
        group = BlockRun(groups, filters // groups, channels // groups, sum(sizes) + slack)
        return Packed(constant, (group,), offsets)
    is_depthwise = isinstance(layer.node.op, IntConv) and layer.node.op.is_depthwise
    runs = tuple(
        BlockRun(kind.count, kind.width, kind.width if is_depthwise else 0, size // kind.count)
        for kind, size in zip(kinds, sizes, strict=True)
    )
    if layer.panel:
        offsets = {Blocks(0, kinds[layer.panel.run].width, layer.panel.blocks): 0}
    return Packed(constant, runs, offsets)


def constant_of(layer: Layer, role: str, pieces: Iterable[bytes]) -> Constant:
    return layer.constant(role, np.frombuffer(b"".join(pieces), "<i2"), "int16")
