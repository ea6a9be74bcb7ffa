"""The constants of a weighted sum, laid out for any number of lanes that divides BLOCK."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgegen.graph import Array
from edgegen.kernels.common.blocks import PackedWeights, as_bytes, blocks_of, pack_blocks
from edgegen.kernels.common.kernel import Layer
from edgegen.primitives import IntConv
from edgegen.primitives.accumulator import INT32_MAX

BLOCK = 16  # filters
# Leaves room in 32 bits for the lower part of a gain times a residual, and for the lower halves of many parts.
MAX_SPLIT = 14
# From this size on a byte array is written as a string, which compilers read twenty times as fast as numbers.
BULK_BYTES = 1 << 18


def padded(array: Array, axis: int, multiple: int) -> Array:
    """With zeros after the end of `axis`, up to a multiple."""
    missing = -array.shape[axis] % multiple
    return np.pad(array, [(0, missing if each == axis else 0) for each in range(array.ndim)]) if missing else array


def paired_weights(layer: Layer, op: IntConv) -> PackedWeights:
    """A block is [pair of terms][filter][2], and the last is filled up with zeros."""

    def block_bytes(op: IntConv, filters: Array) -> Array:
        weights = padded(padded(op.weights.reshape(op.filters, -1)[filters], 1, BLOCK), 2, 2)
        return as_bytes(weights.reshape(len(filters), BLOCK, -1, 2).swapaxes(1, 2), op.encoding.dtype)

    # Many int16 values become bytes, so that a string can hold them.
    filters = op.filters // op.groups
    is_bulk = 2 * op.groups * (filters + -filters % BLOCK) * (op.terms + op.terms % 2) >= BULK_BYTES
    dtype = "uint8" if is_bulk and op.encoding.item_bytes > 1 else op.encoding.dtype
    return pack_blocks(layer, op, "weights", dtype, blocks_of(filters, BLOCK), block_bytes)


@dataclass(frozen=True)
class VectorEpilogue:
    """What turns a sum of products into a result: an int32 for each role and filter.

    A cut sum is kept as upper * 2**split + lower, in two int32 lanes, so that no lane needs 64 bits. Its bias and its
    residual's gain are split likewise, and its shift is what remains after `split`.
    """

    roles: dict[str, Array]
    split: int = 0

    @staticmethod
    def of(layer: Layer, op: IntConv, parts: int) -> VectorEpilogue | None:
        """None if a sum of `parts` parts could be too large for its two halves."""
        roles = {"bias": op.bias, "shift": op.shift} | ({} if op.residual_gain is None else {"gain": op.residual_gain})
        if op.part is None:
            return VectorEpilogue(roles)
        split, residual = min(MAX_SPLIT, int(op.shift.min())), sum(x.format.max_magnitude for x in layer.operands[1:])
        weight_sums = np.abs(op.weights).reshape(op.filters, -1).sum(axis=1, dtype=np.float64)
        bound = (
            weight_sums * layer.operands[0].format.max_magnitude
            + np.abs(op.bias)
            + np.abs(roles.get("gain", 0)) * residual
        )
        pieces = parts + 1 + residual  # each adds less than 2**split to the lower half, and rounds the upper one
        if bound.max() / 2**split + 2 * pieces > INT32_MAX or pieces << split > INT32_MAX:
            return None
        for role in [role for role in roles if role != "shift"]:
            roles |= {f"upper_{role}": roles[role] >> split, role: roles[role] & (1 << split) - 1}
        return VectorEpilogue(roles | {"shift": op.shift - split}, split)

    @property
    def is_cut(self) -> bool:
        return "upper_bias" in self.roles

    @property
    def has_residual(self) -> bool:
        return "gain" in self.roles

    @property
    def block_size(self) -> int:
        return BLOCK * len(self.roles)

    def offset(self, role: str) -> int:
        return BLOCK * list(self.roles).index(role)

    def table(self, groups: int) -> Array:
        """[group][block][role][filter]."""
        by_filter = np.stack(np.broadcast_arrays(*self.roles.values()), axis=-1)
        blocks = padded(by_filter.reshape(groups, -1, len(self.roles)), 1, BLOCK)
        return blocks.reshape(-1, BLOCK, len(self.roles)).transpose(0, 2, 1)
