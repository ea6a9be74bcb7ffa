"""The fused LSTM and SVDF, whose variable tensors become state."""

from dataclasses import dataclass

import numpy as np

from edgegen.frontend.builder import Unsupported
from edgegen.frontend.tflite.conversion import Op, clipped, converts
from edgegen.frontend.writer import Operand, Writer, declared
from edgegen.graph import Array


@dataclass(frozen=True)
class _Gate:
    """The numbers of the LSTM's inputs that hold one gate's constants."""

    input_weights: int
    hidden_weights: int
    bias: int
    peephole: int | None


_ENTRY, _KEEP, _CANDIDATE, _EXIT = _Gate(1, 5, 12, 9), _Gate(2, 6, 13, 10), _Gate(3, 7, 14, None), _Gate(4, 8, 15, 11)
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL, _LAYER_NORMS = 16, 17, 18, 19, range(20, 24)


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", limits="constant weights; no layer normalization")
def lstm(w: Writer, op: Op) -> str:
    if any(map(op.has, _LAYER_NORMS)) or op.option("DiagonalRecurrentTensors"):
        raise Unsupported("layer normalization and diagonal weights are not supported. Export the LSTM unrolled")

    def time_first(x: str) -> str:
        return x if op.option("TimeMajor") else w("Transpose", x, perm=[1, 0, 2])

    x, (steps, batch, width) = op.shaped(w, 0)
    steps, batch = (steps, batch) if op.option("TimeMajor") else (batch, steps)
    shapes = [(batch, size) for size in reversed(op.tensor(_EXIT.hidden_weights).shape)]
    state = [op.read(w, index, shape) for index, shape in zip((_HIDDEN, _CELL), shapes, strict=True)]
    if steps == 1:
        h, c = _lstm_step(w, op, w("Reshape", x, [batch, width]), *state)
        y = w("Unsqueeze", h, [0])
    else:
        inner, names = w.inner(), [w.names.fresh(w.stem) for _ in range(3)]
        h, c = _lstm_step(inner, op, names[2], names[0], names[1])
        inputs = [declared(name, shape=shape) for name, shape in zip(names, [*shapes, (batch, width)], strict=True)]
        body = inner.graph(inputs, [declared(inner("Identity", each)) for each in (h, c, h)])
        h, c, y = w.several(3, "Scan", *state, time_first(x), body=body, num_scan_inputs=1)
    op.variable(_HIDDEN).now, op.variable(_CELL).now = h, c
    return time_first(y)


def _lstm_step(w: Writer, op: Op, x: Operand, h: Operand, c: Operand) -> tuple[Operand, Operand]:
    """With no weights for the entry gate, it lets in as much as the cell forgets."""
    gates = [gate for gate in (_ENTRY, _KEEP, _EXIT, _CANDIDATE) if op.has(gate.input_weights)]
    units = op.tensor(_EXIT.bias).shape[0]

    def stacked(field: str) -> Array:
        return np.concatenate([op.constant(getattr(gate, field), "weights") for gate in gates])

    def opened(gate: _Gate, cell: Operand) -> str:
        if gate.peephole and op.has(gate.peephole):
            return w("Sigmoid", w("Add", sums[gate], w("Mul", cell, op[gate.peephole])))
        return w("Sigmoid", sums[gate])

    def limited(value: str, option: str) -> str:
        return w("Clip", value, -limit, limit) if (limit := float(op.option(option))) > 0 else value

    from_input = w("Gemm", x, stacked("input_weights"), stacked("bias"), transB=1)
    total = w("Add", from_input, w("Gemm", h, stacked("hidden_weights"), transB=1))
    sums = dict(zip(gates, w.several(len(gates), "Split", total, [units] * len(gates), axis=1), strict=True))
    keep = opened(_KEEP, c)
    entry = opened(_ENTRY, c) if _ENTRY in gates else w("Sub", 1.0, keep)
    filled = w("Add", w("Mul", keep, c), w("Mul", entry, op.activated(w, sums[_CANDIDATE])))
    c = clipped(w, limited(filled, "CellClip"), op.tensor(_CELL))
    h = w("Mul", opened(_EXIT, c), op.activated(w, w.name(c)))
    if op.has(_PROJECTION):
        bias = [op[_PROJECTION_BIAS]] if op.has(_PROJECTION_BIAS) else []
        h = limited(w("Gemm", h, op[_PROJECTION], *bias, transB=1), "ProjClip")
    return clipped(w, h, op.tensor(_HIDDEN)), c


@converts("SVDF", limits="constant weights")
def svdf(w: Writer, op: Op) -> str:
    """Each filter weighs the last few values of one feature, and each unit adds `Rank` filters."""
    batch, over_time, rank = op.tensor(0).shape[0], op.constant(2, "weights"), op.option("Rank")
    filters, memory = over_time.shape
    features = clipped(w, w("Gemm", op[0], op.constant(1, "weights"), transB=1), op.tensor(4))
    history = w("Unsqueeze", features, [1])
    if memory > 1:
        history = w("Concat", op.read(w, 4, (batch, memory - 1, filters)), history, axis=1)
        op.variable(4).now = w("Slice", history, [1], [memory], [1])
    weights, bias = over_time.reshape(filters // rank, rank, memory), [op[3]] if op.has(3) else []
    y = w("Conv", w("Transpose", history, perm=[0, 2, 1]), weights, *bias, group=filters // rank)
    y = w("Reshape", y, [batch, -1])
    return y if op.file.outputs[0].grid else op.activated(w, y)  # the integer kernel only clips to its range
