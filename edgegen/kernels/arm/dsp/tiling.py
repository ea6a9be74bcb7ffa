"""Chooses the shape of a layer's tiles, and writes their calls."""

from dataclasses import replace

from edgegen.graph import WindowAxis
from edgegen.kernels.arm.assembler import DoesNotFit
from edgegen.kernels.arm.dsp.epilogue import Epilogue
from edgegen.kernels.arm.dsp.packing import pack
from edgegen.kernels.arm.dsp.tile import Tile
from edgegen.kernels.arm.operands import (
    WORD,
)
from edgegen.kernels.common.kernel import BlockRun, Code, Kernel, Layer, Packing
from edgegen.kernels.common.panels import is_cut_between_groups
from edgegen.kernels.common.syntax import affine
from edgegen.primitives import IntConv

# The bytes of an inner loop, by the least number of products that its function computes in a run.
BUDGETS = ((10_000, 420), (0, 200))
# A function for a few pixels of a line is fetched from flash again for each panel, and so is best kept short.
RARE_SHARE, RARE_BUDGET = 0.1, 140
FEWEST_FOLDED = 6  # filters, that repay adding up the inputs
MANY_FILTERS = 32  # from which a narrower last block costs less than a second-best width
CALL_CYCLES, NEXT_TILE_CYCLES = 55, 12  # about what it takes to call a tile's function, and for that to move on

Pattern = tuple[range, ...]  # the taps inside the image, for each pixel of a tile


def tile_shape(pixels: int, filters: int, *, is_long: bool, in_pairs: bool) -> tuple[int, int]:
    """The most pixels and filters in a tile, for a line of `pixels`. Eleven registers hold its sums and operands."""
    if is_long:
        return min(pixels, 2), 2 if pixels > 1 or in_pairs else 3
    if pixels > 1:
        return min(pixels, 3), 2
    widths = (6, 4) if in_pairs else (5, 6, 4) if filters < MANY_FILTERS else (5,)
    return 1, next((width for width in widths if filters % width == 0), widths[0])


def budget_for(products: int) -> int:
    return next(budget for least, budget in BUDGETS if products >= least)


class Tiling:
    """The tiles of a convolution along a line of `pixels`. They share one packing of its constants."""

    def __init__(self, layer: Layer, op: IntConv, pixels: int, *, along_rows: bool) -> None:
        self._layer, self._op, self._along_rows = layer, op, along_rows
        self._groups = 1 if op.is_depthwise else op.groups
        is_long, in_pairs = op.part is not None, op.is_depthwise or op.has_byte_weights
        self.pixels, width = tile_shape(pixels, op.filters // self._groups, is_long=is_long, in_pairs=in_pairs)
        x_item = layer.operands[0].format.item_bytes
        is_dense = op.window.is_pointwise and op.groups == 1 and layer.result.size == op.filters
        folded = is_dense and op.has_byte_weights and not is_long and op.filters >= FEWEST_FOLDED
        axis = op.window.rows if along_rows else op.window.cols
        blocks, words = pack(
            op, op.weights.swapaxes(1, 2) if along_rows else op.weights, axis, width, x_item, folded=folded
        )
        self._weights = layer.constant("packed", words, "int32")
        self._runs = tuple(BlockRun(each.count, each.filters, each.x_bytes // x_item, each.bytes) for each in blocks)
        self._groups_a_call = self._groups_of_runs = self._groups
        if is_cut_between_groups(self._groups, self._weights.bytes):
            self._groups_of_runs = 1
            group_bytes = self._weights.bytes // self._groups
            self._runs = (BlockRun(self._groups, op.filters // self._groups, op.weights.shape[3], group_bytes),)
            self._groups_a_call = layer.panel.blocks if layer.panel else self._groups
        elif layer.panel:
            if layer.panel.run >= len(blocks):  # the panel is one of another shape of tile
                raise DoesNotFit
            self._groups_a_call = 1
            blocks = [replace(blocks[layer.panel.run], count=layer.panel.blocks)]
        shift = None if op.shift.ndim else int(op.shift)
        residual = None if op.residual_gain is None else layer.operands[1].format
        epilogue = Epilogue(layer.result.format, shift, is_long, layer.pitch, residual, op.filters)
        _, height, x_width, channels = layer.operands[0].shape
        self.pixel_bytes, self.row_bytes = x_item * channels, x_item * channels * x_width
        operation = "depthwise" if op.is_depthwise else "conv"
        self._tile = Tile(operation, blocks, epilogue, (), axis.stride * self.pixel_bytes, repeats=False, budget=0)
        if not along_rows:
            x_row_stride = op.window.rows.dilation * self.row_bytes
            self._tile = replace(self._tile, x_row_stride=x_row_stride, sure_rows=sure_taps(op.window.rows, height))
        self._functions: dict[Code, None] = {}

    def call(self, taps: Pattern, uses: int, x: str, *, pixel: tuple[int, int] = (1, 0), tiles: str = "") -> str:
        """A call of the tile that a run computes about `uses` times. It may name the variable `rows`.

        Its first result is that of the pixel pixel[0] * `done` + pixel[1], where `done` is a variable too.
        """
        op, budget = self._op, budget_for(uses * len(taps) * self._op.weights.size)
        is_rare = uses * len(taps) * op.filters < RARE_SHARE * self._layer.result.size
        if is_rare and self._layer.panel and self._along_rows:
            budget = RARE_BUDGET
        tile = replace(self._tile, taps=taps, repeats=bool(tiles), budget=budget)
        self._functions[tile.function] = None
        groups = self._groups_a_call

        def of_group(total: int, group: str = "group") -> tuple[str, int]:
            return group, total // self._groups if groups > 1 else 0

        def at_pixel(pointer: str, pitch: int) -> str:
            return affine([(pointer, 1), ("done", pixel[0] * pitch), of_group(op.filters)], pixel[1] * pitch)

        arguments = {
            "x": affine([(x, 1), of_group(self.pixel_bytes, "(uintptr_t)group")]),
            "weights": affine([("weights", 1), of_group(self._weights.bytes // WORD)]),
            "y": at_pixel("y", self._layer.pitch),
            "tiles": tiles,
            "rows": "rows",
            "residual": at_pixel("x1", op.filters),
            "input_sum": f"sum_of_values(x0, {op.terms})",
        }
        call = f"{tile.function.name}({', '.join(arguments[name] for name in tile.parameters)});"
        return f"for (int group = 0; group < {groups}; group++) {call}" if groups > 1 else call

    def kernel(self, body: str, scratch_bytes: int = 0, *, calls: int = 0, calls_a_row: int = 0) -> Kernel:
        """`body` calls tiles about so often. With `scratch_bytes` it copies windows, of int16 and all channels."""
        if scratch_bytes and self._layer.operands[0].format.is_wide:
            raise DoesNotFit
        runs = () if scratch_bytes and self._op.groups > 1 else self._runs
        tile_cycles = NEXT_TILE_CYCLES + (0 if calls or calls_a_row else CALL_CYCLES + scratch_bytes)
        overheads = CALL_CYCLES * (1 + calls), CALL_CYCLES * calls_a_row, tile_cycles
        packing = Packing(self._weights, runs, self.pixels, *overheads, groups=self._groups_of_runs)
        return Kernel(body, (self._weights, *self._functions), scratch_bytes, packing)


def sure_taps(axis: WindowAxis, size: int) -> range:
    """Those that never fall on padding."""
    first, last = (axis.taps_inside(position, size) for position in (0, axis.length(size) - 1))
    return range(max(first.start, last.start), min(first.stop, last.stop))
