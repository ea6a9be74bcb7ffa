"""The product of two activations, on the tiles of a dense layer: the rows of the second are the filters."""

from contextlib import suppress

from edgegen.kernels.arm.assembler import DoesNotFit
from edgegen.kernels.arm.dsp.epilogue import Epilogue
from edgegen.kernels.arm.dsp.packing import ITEM, WEIGHTS, BlockProgram, Iteration, Term, inputs_at
from edgegen.kernels.arm.dsp.tile import Tile
from edgegen.kernels.arm.dsp.tiling import budget_for, tile_shape
from edgegen.kernels.common.blocks import blocks_of
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.common.loops import Nest
from edgegen.primitives import IntMatMul


def matmul(layer: Layer) -> Kernel | None:
    op = layer.node.op
    if isinstance(op, IntMatMul) and all(x.format.dtype == "int16" for x in layer.operands):
        with suppress(DoesNotFit):
            return _matmul(layer, op)
    return None


def _matmul(layer: Layer, op: IntMatMul) -> Kernel:
    (batch, rows, terms), columns = layer.operands[0].shape, layer.result.shape[2]
    epilogue = Epilogue(layer.result.format, op.shift, op.part is not None, columns)
    most, width = tile_shape(rows, columns, is_long=epilogue.is_long, in_pairs=True)
    blocks = [
        BlockProgram(x.width, x.count, _iterations(x.width, terms), ITEM * x.width * terms)
        for x in blocks_of(columns, width)
    ]
    nest = Nest.over((batch,), {"x0": (rows * terms,), "x1": (columns * terms,), "y": (rows * columns,)}, by_rows=False)
    calls, functions, done = [], [], 0
    for pixels, count in ((each.width, each.count) for each in blocks_of(rows, most)):
        budget = budget_for(batch * count * pixels * columns * terms, layer.core)
        taps, half = (range(1),) * pixels, 1 << op.shift >> 1
        tile = Tile("matmul", blocks, epilogue, taps, ITEM * terms, count > 1, budget, layer.core, start=half)
        x, y = nest.address("x0", done * terms), nest.address("y", done * columns)
        arguments = [f"(uintptr_t){x}", nest.address("x1"), y]
        if tile.repeats:
            arguments.append(str(count))
        calls.append(f"{tile.function.name}({', '.join(arguments)});")
        functions.append(tile.function)
        done += pixels * count
    return Kernel(nest.around(calls), tuple(functions))


def _iterations(filters: int, terms: int) -> list[Iteration]:
    iterations = []
    for term in range(0, terms, 2):
        x = inputs_at(term, count := min(2, terms - term))
        first = x._replace(load=x.load._replace(pointer=WEIGHTS))
        column = [Term(filter, (0,) * count, x, first.moved(ITEM * filter * terms)) for filter in range(filters)]
        iterations.append(Iteration(ITEM * term, ITEM * term, [column]))
    return iterations
