"""The one layout of packed weights.

A *block* has the constants of the few filters that a kernel computes together, in the order that it reads them. With
two groups of seven filters, and a kernel that takes three at a time, flash holds:

    group 0: [0 1 2] [3 4 5] [6]    group 1: [7 8 9] [10 11 12] [13]

Each group here has two *runs* of like blocks. What lies within a block is the kernel's own affair.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate

import numpy as np

from edgegen.graph import Array
from edgegen.kernels.common.kernel import BlockRun, Coded, Constant, Layer, Packing
from edgegen.kernels.common.unpacking import BlockBytes, coded_blocks
from edgegen.primitives import IntConv

WORD = 4  # bytes
SMALL_GROUP_BYTES = 512


@dataclass(frozen=True)
class Blocks:
    """`count` blocks of `width` filters, from filter `first` of each group."""

    first: int
    width: int
    count: int


def blocks_of(filters: int, width: int) -> list[Blocks]:
    """Blocks of `width` filters, and a narrower one for the rest."""
    count, rest = divmod(filters, width)
    return [
        blocks for blocks in [Blocks(0, width, count), Blocks(count * width, rest, 1)] if blocks.width and blocks.count
    ]


@dataclass(frozen=True)
class PackedWeights:
    constant: Constant
    groups: int
    runs: dict[Blocks, BlockRun]  # of one group
    whole_groups: BlockRun  # the same weights, with each group as one block
    coded: Coded | None  # what flash holds in place of `constant`

    @property
    def is_cut_between_groups(self) -> bool:
        """Whether a panel is some whole groups, rather than some blocks of one group."""
        return self.groups > 1 and not self.coded and self.whole_groups.bytes <= SMALL_GROUP_BYTES

    def groups_in(self, layer: Layer) -> int:
        """How many groups one call of the layer, or of its panel, computes."""
        if not layer.panel:
            return self.groups
        return layer.panel.blocks if self.is_cut_between_groups else 1

    def blocks_in(self, layer: Layer) -> dict[Blocks, int]:
        """The blocks that a call computes in each of those groups, with their offsets in bytes."""
        if layer.panel and not self.is_cut_between_groups:
            return {replace(list(self.runs)[layer.panel.run], first=0, count=layer.panel.blocks): 0}
        offsets = accumulate((run.count * run.bytes for run in self.runs.values()), initial=0)
        return dict(zip(self.runs, offsets, strict=False))

    def packing(self, tile_pixels: int, call_cycles: float, row_cycles: float, tile_cycles: float) -> Packing:
        panel_cycles = call_cycles, row_cycles, tile_cycles
        if self.is_cut_between_groups:
            return Packing(self.constant, (self.whole_groups,), 1, tile_pixels, *panel_cycles)
        return Packing(self.constant, tuple(self.runs.values()), self.groups, tile_pixels, *panel_cycles, self.coded)


def pack_blocks(
    layer: Layer,
    op: IntConv,
    role: str,
    dtype: str,
    kinds: Sequence[Blocks],
    block_bytes: BlockBytes,
    slack: int = 0,
) -> PackedWeights:
    """`block_bytes` gets the operation and its filters' numbers as [blocks, width], and gives [blocks, bytes].

    Each group ends in `slack` zero bytes, for a kernel that reads beyond its last block. `dtype` is the C array's.
    """
    groups = 1 if op.is_depthwise else op.groups
    numbers, pieces, runs = np.arange(op.filters).reshape(groups, -1), [], {}
    filters = [numbers[:, kind.first :][:, : kind.width * kind.count].reshape(-1, kind.width) for kind in kinds]
    for kind, of_blocks in zip(kinds, filters, strict=True):
        blocks = block_bytes(op, of_blocks)
        size = blocks.shape[1]
        runs[kind] = BlockRun(kind.count, kind.width, kind.width if op.is_depthwise else 0, size)
        pieces.append(blocks.reshape(groups, -1))
    by_group = np.hstack([*pieces, np.zeros((groups, slack), np.uint8)])
    values = as_words(by_group.reshape(1, -1)).view(np.dtype(dtype).newbyteorder("<"))
    size, channels = by_group.shape[1], layer.operands[0].shape[3] // groups
    whole_groups = BlockRun(groups, op.filters // groups, channels, size)
    coded = None
    if op.encoding.is_coded:
        coded = Coded(cache(lambda: coded_blocks(layer, op, role, filters, block_bytes)), groups, size)
    return PackedWeights(layer.constant(role, values, dtype), groups, runs, whole_groups, coded)


def as_bytes(by_block: Array, dtype: str) -> Array:
    """[blocks, ...] as [blocks, bytes]: little-endian, and modulo the type's range."""
    values = np.ascontiguousarray(by_block.astype(np.dtype(dtype).newbyteorder("<"), copy=False))
    return values.reshape(len(values), -1).view(np.uint8)


def as_words(*parts: Array) -> Array:
    """Joins the parts of each block, and fills each part up to a whole word with zeros."""
    return np.hstack([each for x in parts for each in (x, np.zeros((len(x), padding(x.shape[1])), np.uint8))])


def padding(size: int) -> int:
    return -size % WORD
