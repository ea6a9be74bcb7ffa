"""The product of two activations, on a convolution's tiles: the left rows are the pixels, and the right the filters."""

from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.common.syntax import affine, element_type, literal, saturated, shifted
from edgegen.kernels.portable.tile import Arithmetic, Loop, Tile, TileShape, fastest_shape
from edgegen.primitives import IntMatMul
from edgegen.resources import render
from edgegen.targets import Costs


def matmul(layer: Layer, op: IntMatMul, costs: Costs) -> Kernel:
    (left, right), y = layer.operands, layer.result
    (batch, rows, terms), columns = left.shape, y.shape[2]
    arithmetic = Arithmetic.of(left.format, op.part)
    height, width, _ = fastest_shape(costs.registers, arithmetic, columns, rows, rows)
    parameters = {
        "x": f"const {element_type(left.format)} *",
        "weights": f"const {element_type(right.format)} *",
        "y": f"{element_type(y.format)} *",
        "filters": "int ",
    }

    def store(row: int, column: int, total: str) -> str:
        value = saturated(shifted(total, op.shift), y.format, arithmetic.total_type)
        return f"y[{affine([('filter', 1)], row * columns + column)}] = {value};"

    def tile(pixels: int, filters: int) -> Tile:
        return Tile(
            TileShape(pixels, filters),
            parameters,
            [Loop("term", terms, 1, 1)],
            arithmetic,
            terms,
            x_a_pixel=terms,
            x_a_filter=0,
            weights_a_filter=terms,
            start=lambda row, column: literal(1 << op.shift >> 1),
            store=store,
        )

    calls = [
        (down, across, tile(down.step, across.step).function("matmul"))
        for down in _stretches(rows, height)
        for across in _stretches(columns, width)
    ]
    body = render("kernels/matmul.c", batch=batch, rows=rows, columns=columns, terms=terms, calls=calls, affine=affine)
    return Kernel(body, tuple(function for _, _, function in calls))


def _stretches(length: int, size: int) -> list[range]:
    """The whole tiles along an axis, and then a smaller one for the rest."""
    rest = length % size
    whole = range(0, length - rest, size)
    return [whole, range(length - rest, length, rest)] if rest else [whole]
