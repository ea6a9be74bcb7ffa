"""What the Thumb and Helium convolutions share. A block has its biases, its weights, and any gains and shifts."""

from edgegen.graph import Array
from edgegen.kernels.arm.lines import always_sees_image
from edgegen.kernels.common.blocks import Blocks, as_bytes, as_words, blocks_of
from edgegen.kernels.common.kernel import Layer
from edgegen.primitives import IntConv


def balanced_blocks(filters: int, widest: int, unit: int = 1) -> list[Blocks]:
    """A rest of just `unit` filters would be slow alone, so it shares with the last full block: 6 + 2 becomes 4 + 4."""
    count, rest = divmod(filters, widest)
    if not count or rest != unit or (widest + rest) % (2 * unit):
        return blocks_of(filters, widest)
    done = (count - 1) * widest
    return [*blocks_of(done, widest), Blocks(done, (widest + rest) // 2, 2)]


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


def bias_bytes(op: IntConv, biases: Array) -> Array:
    return as_bytes(biases, "int32" if op.part is None else "int64")


def epilogue_bytes(op: IntConv, filters: Array) -> list[Array]:
    return [as_bytes(x[filters], "int32") for x in (op.residual_gain, op.shift) if x is not None and x.ndim]


def block_bytes(op: IntConv, filters: Array, biases: Array, weights: Array) -> Array:
    """`filters`, `biases` and `weights` have a row for each block."""
    return as_words(bias_bytes(op, biases), as_bytes(weights, op.encoding.dtype), *epilogue_bytes(op, filters))
