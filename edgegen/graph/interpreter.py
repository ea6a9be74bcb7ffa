"""Runs a graph with numpy. The float graph and the integer graph differ only in the hook."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from edgegen.graph.arrays import Array
from edgegen.graph.ir import NO_CLIP, Graph, Loop, Node, Tensor
from edgegen.graph.model import Model
from edgegen.graph.timing import recordings
from edgegen.progress import tracked

# Called with every value as it appears, and the node that computed it, if any. Returns the value to go on with.
Hook = Callable[[Tensor, Array, Node | None], Array]

ELEMENTS_PER_BATCH = 1 << 19


def apply_clip(tensor: Tensor, value: Array, node: Node | None) -> Array:
    """The hook that gives a float graph its meaning."""
    return value if node is None or node.clip == NO_CLIP else value.clip(*node.clip)


class Recorder(defaultdict[Tensor, list[Array]]):
    """A hook that keeps what `hook` makes of each tensor, once for each time that the tensor is computed."""

    def __init__(self, hook: Hook) -> None:
        super().__init__(list)
        self._hook = hook

    def __call__(self, tensor: Tensor, value: Array, node: Node | None) -> Array:
        self[tensor].append(value := self._hook(tensor, value, node))
        return value


def run_graph(graph: Graph, inputs: Sequence[Array], hook: Hook = apply_clip) -> list[Array]:
    """The outputs for a batch of samples, which the first axis of every array counts."""
    with np.errstate(all="ignore"):  # a branch that a Where discards may hold anything
        return _run_graph(graph, inputs, hook)


def _run_graph(graph: Graph, inputs: Sequence[Array], hook: Hook) -> list[Array]:
    samples, outputs = max(map(len, inputs), default=1), set(graph.outputs)
    values = {tensor: hook(tensor, value, None) for tensor, value in zip(graph.inputs, inputs, strict=True)}
    last_reader = {tensor: node for node in graph.nodes for tensor in node.inputs if tensor not in outputs}

    def read(tensor: Tensor) -> Array:
        value, shape = values[tensor] if tensor.value is None else tensor.value, (samples, *tensor.shape)
        return value if value.shape == shape else np.broadcast_to(value, shape)

    for node in graph.nodes:
        operands = [read(tensor) for tensor in node.inputs]
        results = _run_loop(node.op, operands, hook) if isinstance(node.op, Loop) else [node.op.evaluate(*operands)]
        for tensor, result in zip(node.outputs, results, strict=True):
            values[tensor] = hook(tensor, result, node)
        for tensor in node.inputs:
            if last_reader.get(tensor) is node:
                values.pop(tensor, None)
    return [read(tensor) for tensor in graph.outputs]


def _run_loop(loop: Loop, operands: list[Array], hook: Hook) -> list[Array]:
    carried, rest = operands[: loop.carried], operands[loop.carried :]
    slices = {}
    for step in loop.steps:
        scanned = [sequence[:, step] for sequence in rest[: loop.scanned]]
        results = _run_graph(loop.body, [*carried, *scanned, *rest[loop.scanned :]], hook)
        carried, slices[step] = results[: loop.carried], results[loop.carried :]
    in_order = (slices[step] for step in range(loop.trips))
    return [*carried, *(np.stack(sequence, axis=1) for sequence in zip(*in_order, strict=True))]


def batches(graph: Graph, inputs: Sequence[Array]) -> Iterator[list[Array]]:
    """`inputs` in batches small enough that memory does not grow with the number of samples."""
    largest = (
        max(tensor.size for node in graph.walk() for tensor in [*node.outputs, *graph.inputs]) if graph.nodes else 1
    )
    count = max(1, ELEMENTS_PER_BATCH // largest)
    for start in tracked(range(0, len(inputs[0]), count)):
        yield [values[start : start + count] for values in inputs]


def run_steps(
    model: Model, inputs: Sequence[Array], state: Sequence[Array], hook: Hook = apply_clip, resets: Array | None = None
) -> Iterator[tuple[list[Array], list[Array]]]:
    """Runs several streams side by side, and gives the outputs and the new state after each step.

    `inputs` are [steps, streams, ...], and `state` is what each stream starts from. `resets` has a flag for each step
    and stream at which a new recording starts from a state of zeros.
    """
    for step in tracked(range(len(inputs[0]))):
        if resets is not None and resets[step].any():
            state = [np.where(resets[step].reshape(-1, *[1] * (x.ndim - 1)), 0, x) for x in state]
        results = run_graph(model.graph, [*(x[step] for x in inputs), *state], hook)
        outputs, state = results[: len(model.outputs)], results[len(model.outputs) :]
        yield outputs, list(state)


def run_model(model: Model, inputs: Sequence[Array], hook: Hook = apply_clip) -> list[Array]:
    """The outputs for all samples. With state, the samples are consecutive steps from a zero state."""
    dtype = np.float64 if model.graph.inputs[0].quantized_as is None else np.int64
    if model.state:
        state = [np.zeros((1, *tensor.shape), dtype) for _, tensor in model.state_tensors]
        results = [y for y, _ in run_steps(model, [x[:, None].astype(dtype) for x in inputs], state, hook)]
    else:
        results = [
            run_graph(model.graph, [x.astype(dtype) for x in batch], hook) for batch in batches(model.graph, inputs)
        ]
    return concatenated(results)


def run_recordings(
    model: Model, run: Callable[[Sequence[Array]], Sequence[Array]], inputs: Sequence[Array], starts: Sequence[int]
) -> list[Array]:
    """The outputs for all samples, with the state reset at each of `starts`. Each call of `run` resets it."""
    if not model.state or len(starts) == 1:
        return list(run(inputs))
    spans = recordings(starts, len(inputs[0]))
    return concatenated(run([x[each.start : each.stop] for x in inputs]) for each in spans)


def concatenated(batches: Iterable[Sequence[Array]]) -> list[Array]:
    """From each batch's array for each output, to one array for each output."""
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]
