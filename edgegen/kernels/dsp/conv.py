"""Chooses the tiles of a convolution, and writes the C that calls them.

Padding is never multiplied. Along a line of pixels, each pattern of padding has a function of its own. Across it,
a mask tells the function at run time which kernel rows to leave out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from edgegen.kernels.dsp.assembly import WORD, OutOfReach
from edgegen.kernels.dsp.ending import Ending
from edgegen.kernels.dsp.packing import ITEM, pack
from edgegen.kernels.dsp.tile import Tile
from edgegen.kernels.kernel import Kernel, Layer
from edgegen.kernels.syntax import affine
from edgegen.primitives import IntConv, Slide
from edgegen.resources import render

MOST_PATTERNS = 9  # of padding along a line
MOST_SCRATCH = 512  # bytes
MOST_ROWS = 31  # that a mask holds
# The bytes of an inner loop, by the least number of products that its function computes in a run.
BUDGETS = ((10_000, 420), (0, 200))
WIDE_ROW = 12  # pixels, from which the padded ones at its start matter less than the size of their code

Pattern = tuple[range, ...]  # the taps inside the image, for each pixel of a tile


def conv(layer: Layer) -> Kernel | None:
    op = layer.node.op
    if not isinstance(op, IntConv) or any(x.format.dtype != "int16" for x in [*layer.operands, layer.result]):
        return None
    cols = op.window.cols
    is_signal = layer.operands[0].shape[2] == cols.kernel == 1 and not (cols.before or cols.after)
    is_line = is_signal or op.window.is_pointwise
    for driver in [_along_line] * is_line + [_row_by_row]:
        for most_pixels in (3, 2, 1):
            with suppress(OutOfReach):
                return driver(layer, op, most_pixels)
    return None


def tile_shape(pixels: int, filters: int, *, is_long: bool, in_pairs: bool) -> tuple[int, int]:
    """The most pixels and filters in a tile, for a line of `pixels`. Eleven registers hold its sums and operands."""
    if is_long:
        return min(pixels, 2), 2 if pixels > 1 or in_pairs else 3
    if pixels > 1:
        return min(pixels, 3), 2
    widths = (6, 4) if in_pairs else (5, 6, 4) if filters < 32 else (5,)
    return 1, next((width for width in widths if filters % width == 0), widths[0])


def budget_for(products: int) -> int:
    return next(budget for least, budget in BUDGETS if products >= least)


class _Tiles:
    """The tiles of a layer whose pixels follow `slide`. They share one packing of its constants."""

    def __init__(self, layer: Layer, op: IntConv, slide: Slide, pixels: int, *, along_rows: bool) -> None:
        self._layer, self._op = layer, op
        self._groups = 1 if op.is_depthwise else op.groups
        in_pairs = op.is_depthwise or op.has_byte_weights
        self.pixels, width = tile_shape(
            pixels, op.filters // self._groups, is_long=op.part is not None, in_pairs=in_pairs
        )
        blocks, words = pack(op, op.weights.swapaxes(1, 2) if along_rows else op.weights, slide, width)
        self._weights = layer.constant("packed", words, "int32")
        shift, residual = None if op.shift.ndim else int(op.shift), None if op.residual_gain is None else op.filters
        ending = Ending(layer.result.format, shift, op.part is not None, layer.pitch, residual)
        self.pixel_bytes = ITEM * layer.operands[0].shape[3]
        self._plain = Tile(blocks, ending, (), slide.stride * self.pixel_bytes, repeats=False, budget=0)
        self._made: list[Tile] = []

    def call(self, taps: Pattern, uses: int, at: dict[str, Any], **fields: Any) -> str:
        """A call of the tile that a run computes about `uses` times.

        `at` has the arguments, and `pixel`: the terms and the constant of the first result's index.
        """
        op, (terms, pixel) = self._op, at["pixel"]
        budget = budget_for(uses * len(taps) * op.weights.size)
        self._made.append(tile := replace(self._plain, taps=taps, repeats="tiles" in at, budget=budget, **fields))

        def of_group(total: int) -> list[tuple[str, int]]:
            return [("group", total // self._groups)] * (self._groups > 1)

        def pointer(name: str, pitch: int) -> str:
            offsets = [(term, by * pitch) for term, by in terms]
            return affine([(name, 1), *offsets, *of_group(op.filters)], pixel * pitch)

        arguments = {
            **at,
            "x": affine([(at["x"], 1), *[(f"(uintptr_t){name}", by) for name, by in of_group(self.pixel_bytes)]]),
            "weights": affine([(self._weights.name, 1), *of_group(self._weights.bytes // WORD)]),
            "y": pointer("y", self._layer.pitch),
            "rows": "rows",
            "residual": pointer("x1", op.filters),
        }
        call = f"{tile.function.name}({', '.join(str(arguments[name]) for name in tile.parameters)});"
        return f"for (int group = 0; group < {self._groups}; group++) {call}" if self._groups > 1 else call

    def kernel(self, body: str) -> Kernel:
        return Kernel(body, (self._weights, *dict.fromkeys(tile.function for tile in self._made)))


def _along_line(layer: Layer, op: IntConv, most_pixels: int) -> Kernel:
    """The pixels of all rows are one line: that of a pointwise layer, or of a signal along the rows."""
    slide, (_, height, width, channels) = op.window.rows, layer.operands[0].shape
    runs = _line_runs(slide, height, width, ITEM * channels)
    tiles = _Tiles(layer, op, slide, min(most_pixels, max(length for _, length in runs)), along_rows=True)
    if runs == [(runs[0][0], 1)] and runs[0][0] is not None:
        x = affine([("(uintptr_t)x0", 1)], -slide.before * tiles.pixel_bytes)
        return tiles.kernel(tiles.call((runs[0][0],), 1, {"x": x, "pixel": ([], 0)}))
    stretches: list[dict[str, Any]] = []
    end, pixel = 0, ([("done", 1)], 0)
    for taps, length in runs:
        end += length
        stop = affine([("(last - first)", width)]) if len(runs) == 1 else f"clamp(last, 0, {end}) - first"
        if taps is None:
            start = affine([("(first + done)", slide.stride * channels)], -slide.before * channels)
            copy = f"copy_padded(scratch, x, {start}, {slide.extent * channels}, {height * channels});"
            call = tiles.call((range(slide.kernel),), length, {"x": "(uintptr_t)scratch", "pixel": pixel})
            stretches.append({"stop": stop, "window": copy, "call": call})
            continue
        for pixels, uses in _line_tiles(length, width, tiles.pixels):
            call = tiles.call((taps,) * pixels, uses, {"x": "x", "pixel": pixel, "tiles": "tiles"})
            stretches.append({"stop": stop, "pixels": pixels, "call": call})
    start, stride = _first_window(slide, width * tiles.pixel_bytes), slide.stride * tiles.pixel_bytes
    kernel = tiles.kernel(render("kernels/dsp/line.c", start=start, stride=stride, stretches=stretches))
    return replace(kernel, scratch_bytes=slide.extent * tiles.pixel_bytes * any(taps is None for taps, _ in runs))


def _line_runs(slide: Slide, height: int, width: int, pixel_bytes: int) -> list[tuple[range | None, int]]:
    """The taps inside the signal and the length of each run of like pixels.

    Where padding makes too many patterns, its pixels have None: their windows are copied, with zeros.
    """
    patterns = [slide.taps_inside(row, height) for row in range(slide.length(height))]
    kept: Sequence[range | None] = patterns
    if len(list(groupby(patterns))) > MOST_PATTERNS:
        if slide.extent * pixel_bytes > MOST_SCRATCH or slide.dilation > 1:
            raise OutOfReach
        kept = [taps if len(taps) == slide.kernel else None for taps in patterns]
    return [(taps, width * len(list(rows))) for taps, rows in groupby(kept)]


def _line_tiles(length: int, width: int, most: int) -> Iterator[tuple[int, int]]:
    """The pixels of each tile that a line needs, with its likely uses: a call may cover the line or a single row."""
    most = min(most, length)
    yield most, length // most
    if most == 3 and (width if width > 1 else length) in (2, 5, 8):
        yield 2, length // max(width, 3)
    if most > 1:
        yield 1, length % most


def _row_by_row(layer: Layer, op: IntConv, most_pixels: int) -> Kernel:
    rows, cols = op.window.rows, op.window.cols
    (_, height, width, _), (_, y_height, y_width, _) = layer.operands[0].shape, layer.result.shape
    tiles = _Tiles(layer, op, cols, min(most_pixels, y_width), along_rows=False)
    runs = [(taps, len(list(run))) for taps, run in groupby(_row_patterns(cols, width, tiles.pixels))]
    if len(runs) > MOST_PATTERNS or rows.kernel > MOST_ROWS:
        raise OutOfReach
    top, bottom = rows.taps_inside(0, height), rows.taps_inside(y_height - 1, height)
    sure_rows, row_bytes = (
        range(top.start, max(top.start, bottom.stop if top and bottom else 0)),
        width * tiles.pixel_bytes,
    )
    calls, col = [], 0
    for taps, count in runs:
        x = affine([("x", 1)], cols.start(col) * tiles.pixel_bytes)
        at = {"x": x, "pixel": ([("(row - first)", y_width)], col)} | ({"tiles": count} if count > 1 else {})
        calls.append(
            tiles.call(taps, count * y_height, at, x_row_stride=rows.dilation * row_bytes, sure_rows=sure_rows)
        )
        col += count * len(taps)
    mask = f"{(2 << rows.kernel) - 1:#x}" if rows.kernel > 1 else None
    if len(sure_rows) < rows.kernel:
        mask = f"rows_inside({affine([('row', rows.stride)], -rows.before)}, {rows.kernel}, {rows.dilation}, {height})"
    start = _first_window(rows, row_bytes)
    return tiles.kernel(
        render("kernels/dsp/rows.c", start=start, stride=rows.stride * row_bytes, mask=mask, calls=calls)
    )


def _row_patterns(cols: Slide, width: int, pixels: int) -> list[Pattern]:
    taps: Sequence[range] = [cols.taps_inside(col, width) for col in range(cols.length(width))]
    lead = cols.interior(width).start % pixels if len(taps) >= WIDE_ROW else 0
    starts = sorted({0, *range(lead, len(taps), pixels)})
    return [tuple(taps[start:stop]) for start, stop in zip(starts, [*starts[1:], len(taps)], strict=True)]


def _first_window(rows: Slide, row_bytes: int) -> str:
    """The address of the first row's window, as if the padding existed."""
    if not rows.before:
        return "(uintptr_t)x0"
    padding = affine([("first", -rows.stride)], rows.before)
    return f"(uintptr_t)x0 - (uintptr_t)clamp({padding}, 0, {rows.before}) * {row_bytes}"
