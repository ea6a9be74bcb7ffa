"""The fused recurrent layers and SVDF, whose variable tensors become state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgegen.frontend.builder import Unsupported
from edgegen.frontend.tflite.conversion import Op, clipped, converts
from edgegen.frontend.tflite.inference import Tracer
from edgegen.frontend.writer import Operand, Writer, declared
from edgegen.graph import Array

# From a step of the input and the state to the next state, whose first part is the step's output
Step = Callable[..., Sequence[Operand]]


@dataclass(frozen=True)
class _Gate:
    """The numbers of the LSTM's inputs that hold one gate's constants."""

    input_weights: int
    hidden_weights: int
    bias: int
    peephole: int | None
    norm: int


_ENTRY, _KEEP = _Gate(1, 5, 12, 9, 20), _Gate(2, 6, 13, 10, 21)
_CANDIDATE, _EXIT = _Gate(3, 7, 14, None, 22), _Gate(4, 8, 15, 11, 23)
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL = 16, 17, 18, 19
# A bidirectional layer has the constants of one direction and then of the other, then the states, then a second input.
_LSTM_CONSTANTS, _LSTM_STATES, _LSTM_SECOND_INPUT = 17, 35, 39
_RNN_OPERANDS, _RNN_HIDDEN, _RNN_SECOND_INPUT = 4, 4, 9
BASIC_KERNEL = 1  # the schema's number for an LSTM that overwrites its own inputs
NORM_EPSILON = 1e-8
_LIMITS = "constant weights"


@converts("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", limits=_LIMITS)
def lstm(w: Tracer, op: Op) -> str:
    if op.option("KernelType") == BASIC_KERNEL:
        raise Unsupported("its basic kernel, which only TensorFlow 1 wrote, is not supported. Convert the model again")
    return _lstm(w, op, backwards=False)


@converts("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", limits=_LIMITS)
def rnn(w: Tracer, op: Op) -> str:
    return _rnn(w, op, backwards=False)


@converts("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", limits=f"{_LIMITS}; no auxiliary input")
def bidirectional(w: Tracer, op: Op) -> list[str]:
    is_lstm, results = op.file.kind.endswith("LSTM"), []
    if op.has(_LSTM_SECOND_INPUT if is_lstm else _RNN_SECOND_INPUT):
        raise Unsupported("its auxiliary input is not supported. Export the two directions as layers of their own")
    for way in (0, 1):
        if is_lstm:
            constants = range(1 + way * _LSTM_CONSTANTS, 1 + (way + 1) * _LSTM_CONSTANTS)
            one_way = op.with_inputs([0, *constants, _LSTM_STATES + 2 * way, _LSTM_STATES + 2 * way + 1])
        else:
            one_way = op.with_inputs([0, *range(1 + way * _RNN_OPERANDS, 1 + (way + 1) * _RNN_OPERANDS)])
        results.append((_lstm if is_lstm else _rnn)(w, one_way, backwards=bool(way)))
    return [w("Concat", *results, axis=-1)] if op.option("MergeOutputs") else results


def _lstm(w: Tracer, op: Op, backwards: bool) -> str:
    units = op.shape(_EXIT.bias)[0]
    sizes = {_HIDDEN: op.shape(_PROJECTION)[0] if op.has(_PROJECTION) else units, _CELL: units}
    return _over_time(w, op, partial(_lstm_step, op), sizes, backwards)


def _rnn(w: Tracer, op: Op, backwards: bool) -> str:
    def step(w: Writer, x: Operand, h: Operand) -> list[Operand]:
        total = w("Add", w("Gemm", x, op[1], op[3], transB=1), w("Gemm", h, op[2], transB=1))
        return [clipped(w, op.activated(w, total), op.tensor(_RNN_HIDDEN))]

    return _over_time(w, op, step, {_RNN_HIDDEN: op.shape(1)[0]}, backwards)


def _over_time(w: Tracer, op: Op, step: Step, sizes: dict[int, int], backwards: bool) -> str:
    """`sizes` has the width of each part of the state, by the number of its input. An input of two axes is one step."""

    def time_first(x: Operand) -> str:
        return w.name(x) if op.option("TimeMajor") else w("Transpose", x, perm=[1, 0, 2])

    is_sequence = len(op.shape(0)) == 3
    steps, batch, width = w.shape(x := time_first(op[0])) if is_sequence else (1, *w.shape(x := w.name(op[0])))
    state: Sequence[Operand] = [op.read(w, index, (batch, size)) for index, size in sizes.items()]
    if steps == 1:
        state = step(w, w("Reshape", x, [batch, width]), *state)
        y = w("Unsqueeze", state[0], [0]) if is_sequence else w.name(state[0])
    else:
        inner = w.inner()
        inputs = [declared(w.names.fresh(w.stem), shape=(batch, size)) for size in [*sizes.values(), width]]
        after = step(inner, inputs[-1].name, *(each.name for each in inputs[:-1]))
        body = inner.graph(inputs, [declared(inner("Identity", each)) for each in [*after, after[0]]])
        ways = {f"scan_{side}_directions": [1] for side in ("input", "output") if backwards}
        *state, y = w.several(len(sizes) + 1, "Scan", *state, x, body=body, num_scan_inputs=1, **ways)
    for index, value in zip(sizes, state, strict=True):
        op.variable(index).now = value
    return time_first(y) if is_sequence else y


def _lstm_step(op: Op, w: Writer, x: Operand, h: Operand, c: Operand) -> tuple[Operand, Operand]:
    """With no weights for the entry gate, it lets in as much as the cell forgets."""
    gates = [gate for gate in (_ENTRY, _KEEP, _EXIT, _CANDIDATE) if op.has(gate.input_weights)]
    units, is_normalized = op.shape(_EXIT.bias)[0], op.has(_EXIT.norm)

    def stacked(field: str) -> Array:
        arrays = [op.constant(getattr(gate, field), "weights") for gate in gates]
        is_diagonal = field == "hidden_weights" and arrays[0].ndim == 1
        return np.concatenate(list(map(np.diag, arrays)) if is_diagonal else arrays)

    def total(gate: _Gate, cell: Operand) -> str:
        value = sums[gate]
        if gate.peephole and op.has(gate.peephole):
            value = w("Add", value, w("Mul", cell, op[gate.peephole]))
        if is_normalized:
            value = w("LayerNormalization", value, op[gate.norm], op[gate.bias], epsilon=NORM_EPSILON)
        return value

    def limited(value: str, option: str) -> str:
        return w("Clip", value, -limit, limit) if (limit := float(op.option(option))) > 0 else value

    from_input = w("Gemm", x, stacked("input_weights"), *([] if is_normalized else [stacked("bias")]), transB=1)
    both = w("Add", from_input, w("Gemm", h, stacked("hidden_weights"), transB=1))
    sums = dict(zip(gates, w.several(len(gates), "Split", both, [units] * len(gates), axis=1), strict=True))
    keep = w("Sigmoid", total(_KEEP, c))
    entry = w("Sigmoid", total(_ENTRY, c)) if _ENTRY in gates else w("Sub", 1.0, keep)
    filled = w("Add", w("Mul", keep, c), w("Mul", entry, op.activated(w, total(_CANDIDATE, c))))
    c = clipped(w, limited(filled, "CellClip"), op.tensor(_CELL))
    h = w("Mul", w("Sigmoid", total(_EXIT, c)), op.activated(w, w.name(c)))
    if op.has(_PROJECTION):
        bias = [op[_PROJECTION_BIAS]] if op.has(_PROJECTION_BIAS) else []
        h = limited(w("Gemm", h, op[_PROJECTION], *bias, transB=1), "ProjClip")
    return clipped(w, h, op.tensor(_HIDDEN)), c


@converts("SVDF", limits="constant weights")
def svdf(w: Tracer, op: Op) -> str:
    """Each filter weighs the last few values of one feature, and each unit adds `Rank` filters."""
    batch, over_time, rank = op.shape(0)[0], op.constant(2, "weights"), op.option("Rank")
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
