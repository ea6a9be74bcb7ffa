"""Turns the steps of an unrolled recurrent layer back into a loop, so that they share their weights and their code.

    x1, x2, x3 = UNPACK(xs)
    h1 = cell(x1, 0);  h2 = cell(x2, h1);  h3 = cell(x3, h2)      becomes      ys = UNROLLED_STEPS(0, xs)
    ys = PACK(h1, h2, h3)

In a quantized file each step has ranges of its own. The state keeps them, since its clipping carries on into all later
steps. Any other tensor gets the range that covers those of all steps, and so does the state of an endless stream.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgegen.frontend.builder import Unsupported
from edgegen.frontend.tflite.conversion import Context, Invocation, Op, converts, write
from edgegen.frontend.tflite.file import ADDED, FileOperator, FileTensor, Subgraph
from edgegen.frontend.tflite.inference import Tracer
from edgegen.frontend.tflite.steps import LAYERS, Step, StepFinder, StepPattern
from edgegen.frontend.writer import Names, Operand, declared
from edgegen.graph import Array, Shape
from edgegen.options import Options

ROLLED = "UNROLLED_STEPS"
_BY_SAMPLE = {
    *("ADD", "AVERAGE_POOL_2D", "ELU", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "MAX_POOL_2D", "MUL", "RELU"),
    *("RELU6", "SOFTMAX", "TANH", *LAYERS),
}
TRIALS = 4  # on which the first step must give what the loop would
# By how much of a result's size the two may differ. The converter quantizes the first step's bias in another way.
FLOAT_TOLERANCE, QUANTIZED_TOLERANCE = 1e-4, 0.02


def with_steps_rolled(graph: Subgraph, options: Options) -> Subgraph:
    while True:
        tries = (_rolled(graph, *layer, is_endless=bool(options.stream)) for layer in StepFinder(graph).layers())
        tidied = (_tidied(each, options.output) for each in tries if each)
        if not (better := next((each for each in tidied if _layer_count(each) < _layer_count(graph)), None)):
            return graph
        graph = better


def _layer_count(graph: Subgraph) -> int:
    return sum(operator.kind in LAYERS for operator in graph.operators)


@converts(ROLLED, limits="in no file: it is edgegen's name for the steps of an unrolled layer, as one loop")
def loop(w: Tracer, op: Op) -> list[str | None]:
    """It takes the first state, the sequences, and what all steps share. It gives each tensor of the body, by step."""
    body, states, sequences = (op.option(name) for name in ("Body", "States", "Sequences"))
    if not states and len(body.inputs) == 1 and op.shape(0)[1:2] == (1,) and _is_by_sample(body):
        call = op.enter(w, body, {body.inputs[0]: w("Squeeze", op[0], [1])}, is_conditional=False)
        return [w("Unsqueeze", y, [1]) for y in call.computed(body.outputs)]
    inner, own = w.inner(), body.inputs[: states + sequences]
    inner.label = w.label
    inputs = [inner.variable(w.names.fresh(x.name), op.shape(at)[at >= states :], x.dtype) for at, x in enumerate(own)]
    values: list[Operand] = [*(each.name for each in inputs), *op.operands[len(own) :]]
    call = op.enter(inner, body, dict(zip(body.inputs, values, strict=True)), is_conditional=True)
    sequences_read, ranges = op.operands[states : len(own)], op.option("Ranges")
    for operator in body.operators:
        write(Op(operator, call))
        for x in (x for x in operator.outputs if x in ranges):
            bounds = [inner.variable(w.names.fresh("bound"), (1,)) for _ in range(2)]
            call.values[x] = _clipped_by_tensors(inner, call.values[x], *(each.name for each in bounds))
            inputs, sequences_read = [*inputs, *bounds], [*sequences_read, *ranges[x].T[:, :, None]]
    read = [at for at in range(len(op.file.outputs)) if op.is_read(at)]
    ends = [*body.outputs[:states], *(body.outputs[states + at] for at in read)]
    graph = inner.graph(inputs, [declared(inner("Identity", call.value(x)), x.dtype) for x in ends])
    operands = [*op.operands[:states], *sequences_read]
    results = w.several(len(ends), "Scan", *operands, body=graph, num_scan_inputs=len(sequences_read))
    return list(map(dict(zip(read, results[states:], strict=True)).get, range(len(op.file.outputs))))


def _is_by_sample(body: Subgraph) -> bool:
    """Whether the steps can be one batch, in which a layer reads each weight once for them all."""
    return all(op.kind in _BY_SAMPLE and len(op.outputs[0].shape) == len(body.inputs[0].shape) for op in body.operators)


def _clipped_by_tensors(w: Tracer, x: Operand, low: str, high: str) -> str:
    """In three sums. Min and Max of two tensors would take six layers."""
    above = w("Relu", w("Sub", x, low))
    return w("Sub", high, w("Relu", w("Sub", w("Sub", high, low), above)))


def _rolled(graph: Subgraph, pattern: StepPattern, steps: list[Step], is_endless: bool) -> Subgraph | None:
    """With the steps' operators replaced by a loop, whose results are unpacked into the tensors that they gave."""

    def added(kind: str, inputs: Sequence[FileTensor], outputs: list[FileTensor], **options: object) -> FileOperator:
        return FileOperator(pattern.operators[0].number, kind, False, list(inputs), outputs, options)

    def stacked(x: FileTensor) -> FileTensor:
        return replace(inner[x], shape=(len(steps), *x.shape))

    inner = {x: _covering([step[x] for step in steps]) for x in steps[0]}
    if first := _folded_first_step(graph, pattern, steps, _body(graph, pattern, inner)):
        steps = [first, *steps]
    ranges = {} if is_endless else _ranges_by_step(graph, pattern, steps, inner)
    for x in pattern.results:  # with no clip between them, the parts of a gate's sum become one layer
        if x in ranges or _reader_kinds(graph, pattern, x) == ["ADD"]:
            inner[x] = _unclipped(inner[x])
    body = _body(graph, pattern, inner)
    packs = [added("PACK", [step[x] for step in steps], [stacked(x)]) for x in pattern.rows]
    operands = [*(_filled(steps[0][x], x.shape) for x in pattern.state), *(each.outputs[0] for each in packs)]
    operands += body.inputs[len(operands) :]
    options = {
        "Body": body,
        "States": len(pattern.state),
        "Sequences": len(pattern.rows),
        "Ranges": {inner[x]: ends for x, ends in ranges.items()},
    }
    scan = added(ROLLED, operands, [_unclipped(stacked(x)) for x in pattern.results], **options)
    unpacks = [
        added("UNPACK", [stack], [step.get(x) or replace(inner[x]) for step in steps])
        for x, stack in zip(pattern.results, scan.outputs, strict=True)
    ]
    given = {x for each in unpacks for x in each.outputs}
    later = graph.following(given, with_shapes=True)
    others = [operator for operator in graph.operators if given.isdisjoint(operator.outputs)]
    if any(x in later for operator in [*packs, scan] for x in operator.inputs):
        return None  # a step's input is made from an earlier step's result
    before, after = ([op for op in others if later.isdisjoint(op.inputs) == is_before] for is_before in (True, False))
    return replace(graph, operators=[*before, *packs, scan, *unpacks, *after])


def _reader_kinds(graph: Subgraph, pattern: StepPattern, x: FileTensor) -> list[str]:
    return [operator.kind for operator in pattern.operators if x in map(graph.source, operator.inputs)]


def _ranges_by_step(graph: Subgraph, pattern: StepPattern, steps: list[Step], inner: Step) -> dict[FileTensor, Array]:
    """[steps, 2] for each part of the state whose ranges differ.

    One that only goes through weights is left out, as an LSTM's output is if only its last step is used. A clipped
    element is then one term of many.
    """
    packed = {graph.source(x) for operator in graph.operators if operator.kind == "PACK" for x in operator.inputs}
    ranges = {}
    for x, y in pattern.state.items():
        grids = [grid for step in steps if y in pattern.results and (grid := step.get(y, inner[y]).grid)]
        is_diluted = y not in packed and set(_reader_kinds(graph, pattern, x)) <= set(LAYERS)
        if len(grids) == len(steps) and len(set(grids)) > 1 and not is_diluted:
            ranges[y] = np.array([grid.real_range for grid in grids], np.float32)
    return ranges


def _covering(tensors: list[FileTensor]) -> FileTensor:
    """A new tensor like the last of these, whose range holds those of all."""
    last, grids = replace(tensors[-1], number=ADDED, stored=None), [x.grid for x in tensors if x.grid]
    if not last.grid or len(grids) < len(tensors):
        return _unclipped(last)
    (lows, highs), limits = zip(*(grid.real_range for grid in grids), strict=True), np.iinfo(last.type)
    scale = np.array((max(highs) - min(lows)) / (limits.max - limits.min))
    return replace(last, scale=scale, zero_point=round(limits.min - min(lows) / scale) if scale else 0)


def _filled(x: FileTensor, shape: Shape) -> FileTensor:
    """The converter writes a state of zeros as one zero, where an operator broadcasts it."""
    return x if x.stored is None or x.stored.size > 1 else replace(x, shape=shape, stored=np.resize(x.stored, shape))


def _unclipped(x: FileTensor) -> FileTensor:
    return replace(x, scale=None, type="float32" if x.scale is not None else x.type)


def _body(graph: Subgraph, pattern: StepPattern, inner: Step) -> Subgraph:
    """`inner` has the body's tensor for each of the pattern's."""
    operators, shared = [], []
    for operator in pattern.operators:
        operands = list(map(graph.source, operator.inputs))
        shared += [x for x in operands if x and x not in inner and x.stored is None]
        inputs = [inner.get(x, x) if x else None for x in operands]
        operators.append(replace(operator, inputs=inputs, outputs=[inner[x] for x in operator.outputs]))
    ports = [*(inner[x] for x in [*pattern.state, *pattern.rows]), *dict.fromkeys(shared)]
    outputs = [inner[x] for x in [*pattern.state.values(), *pattern.results]]
    return Subgraph(list(inner.values()), ports, outputs, operators)


def _folded_first_step(graph: Subgraph, pattern: StepPattern, steps: list[Step], body: Subgraph) -> Step | None:
    """The step before `steps`, if it is the same step on a state of zeros.

    The converter has simplified such a step, so it looks different, and is told by its results on random rows.
    """
    rows = {x: _row_before(graph, steps[0][x], steps[1][x]) for x in pattern.rows}
    step: Step = {x: row for x, row in rows.items() if row}
    if not pattern.state or len(step) < len(rows):
        return None
    zeros = {
        x: FileTensor(ADDED, x.name, x.shape, x.dtype.name, stored=np.zeros(x.shape, x.dtype)) for x in pattern.state
    }
    random, results = np.random.default_rng(0), [steps[0][x] for x in pattern.state]
    tolerance = QUANTIZED_TOLERANCE if any(x.grid for x in body.tensors) else FLOAT_TOLERANCE
    for trial in range(TRIALS):
        values = [np.full(x.shape, trial % 2) if x.dtype.kind != "f" else random.normal(size=x.shape) for x in rows]
        values = [value.astype(x.dtype) for x, value in zip(rows, values, strict=True)]
        theirs = _evaluated(graph, results, dict(zip(step.values(), values, strict=True)))
        given = [*(np.asarray(x.stored) for x in zeros.values()), *values]
        ours = _evaluated(body, body.outputs[: len(results)], dict(zip(body.inputs, given, strict=False)))
        if not theirs or not ours:
            return None
        for a, b in zip(theirs, ours, strict=True):
            if a.shape not in (b.shape, ()) or np.abs(a - b).max() > tolerance * np.abs(a).max():
                return None
    for y, result in zip(pattern.state.values(), results, strict=True):
        if y in pattern.results and (producer := graph.producers.get(result)) and len(producer.outputs) == 1:
            step[y] = result
    return step | zeros


def _row_before(graph: Subgraph, first: FileTensor, second: FileTensor) -> FileTensor | None:
    unpack = graph.producers.get(first)
    if not unpack or unpack.kind != "UNPACK" or second not in unpack.outputs:
        return None
    return dict(enumerate(unpack.outputs)).get(2 * unpack.outputs.index(first) - unpack.outputs.index(second))


def _evaluated(graph: Subgraph, tensors: list[FileTensor], given: Mapping[FileTensor, Array]) -> list[Array] | None:
    """With no range clipped. None unless they follow from those `given`, which is found before any work is done."""
    needed = graph.leading_to(tensors, known=given)
    if any(x not in given and x.stored is None and x not in graph.producers for x in needed):
        return None
    part = replace(graph, operators=[operator for operator in graph.operators if operator.outputs])
    try:
        results = Invocation(Context([], clips=False), Tracer(Names()), part, dict(given)).computed(tensors)
    except Unsupported:
        return None
    arrays = [x.astype(np.float64) for x in results if isinstance(x, np.ndarray)]
    return arrays if len(arrays) == len(results) else None


def _tidied(graph: Subgraph, kept: Container[str]) -> Subgraph:
    """Without the operators that no output or `kept` tensor needs, and without packing again what was just unpacked."""
    graph = replace(graph, operators=[new for old in graph.operators for new in _unless_repacked(graph, old)])
    effects = [op for op in graph.operators if not op.outputs or any(x and x.is_variable for x in op.inputs)]
    roots = [*graph.outputs, *(x for x in graph.producers if x.name in kept and x.number != ADDED)]
    needed = graph.leading_to([*roots, *(x for operator in effects for x in operator.inputs if x)])
    return replace(
        graph, operators=[op for op in graph.operators if op in effects or not needed.isdisjoint(op.outputs)]
    )


def _unless_repacked(graph: Subgraph, pack: FileOperator) -> list[FileOperator]:
    """A PACK of rows of one tensor only picks those rows, and moves their axis."""
    rows = [row for x in pack.inputs if pack.kind == "PACK" and (row := _as_row(graph, graph.source(x)))]
    if len(pack.outputs) != 1 or not rows or len(rows) < len(pack.inputs) or len({row[:2] for row in rows}) > 1:
        return [pack]
    (whole, axis, _), indices, (result,) = rows[0], [row[2] for row in rows], pack.outputs
    order = [each for each in range(len(whole.shape)) if each != axis]
    order.insert(pack.options.get("Axis", 0) % len(whole.shape), axis)

    def move(kind: str, x: FileTensor, numbers: list[int], y: FileTensor, **options: int) -> FileOperator:
        constant = FileTensor(ADDED, "positions", (len(numbers),), "int32", stored=np.array(numbers, np.int32))
        return FileOperator(pack.number, kind, False, [x, constant], [y], options)

    is_all = any(
        op.kind == "UNPACK" and indices == list(range(len(op.outputs))) and op.options.get("Axis", 0) == axis
        for op in graph.readers[whole]
    )
    if is_all:  # with no length written down, so that a stream can be judged
        return [move("TRANSPOSE", whole, order, result)]
    picked = replace(result, number=ADDED)
    return [move("GATHER", whole, indices, picked, Axis=axis), move("TRANSPOSE", picked, order, result)]


def _as_row(graph: Subgraph, x: FileTensor | None) -> tuple[FileTensor, int, int] | None:
    """The tensor, the axis and the index, if `x` is `tensor[..., index, ...]`."""
    if not x or not (op := graph.producers.get(x)) or not op.inputs or not (whole := op.inputs[0]) or not whole.shape:
        return None
    if op.kind == "UNPACK":
        return whole, op.options.get("Axis", 0) % len(whole.shape), op.outputs.index(x)
    bounds = [each.value for each in op.inputs[1:] if each and each.value is not None]
    if op.kind != "STRIDED_SLICE" or len(bounds) != 3 or (bounds[2] != 1).any():
        return None
    masks = [op.options.get(f"{name}Mask", 0) for name in ("ShrinkAxis", "Begin", "End", "Ellipsis", "NewAxis")]
    for axis, index in enumerate(np.ravel(bounds[0]).tolist()):
        others = (1 << bounds[0].size) - 1 - (1 << axis)
        if masks == [1 << axis, others, others, 0, 0]:
            return whole, axis, index
    return None
