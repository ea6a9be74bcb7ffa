"""Finds the length of a span whose ends are known only at run time, such as that from `position` to `position + 4`."""

import numpy as np

from edgegen.frontend.builder import Builder, Value, as_tensor
from edgegen.graph import NO_CLIP, Array, Loop, Node, Tensor
from edgegen.primitives import Concat, Gather, Select, Sum
from edgegen.primitives.movement import Movement

PROBES = 4
PROBE_RANGE = 1 << 20


def element(b: Builder, vector: Value, index: int) -> Value:
    """One bound from a list, with the shape [1]. It is a constant if it was one before the list was joined."""
    vector = b.reshape(vector, (vector.size,))
    while (node := b.producer(vector)) and isinstance(node.op, Concat):
        for vector in node.inputs:
            if index < vector.size:
                break
            index -= vector.size
    (probes,) = _probed(b, [vector])
    return b.slice(vector if np.ptp(probes[:, index]) else probes[0], 0, range(index, index + 1))


def distance(b: Builder, start: Value, end: Value) -> int | None:
    """`end` - `start`, if that is one integer for every input."""
    starts, ends = _probed(b, [start, end])
    first, *others = np.unique(ends - starts)
    return None if others or first != np.rint(first) else int(first)


def _probed(b: Builder, values: list[Value]) -> list[Array]:
    """A few samples of each value, with random numbers for every tensor that is not a linear function of others.

    Two different linear functions agree on a sample at most once in PROBE_RANGE times, so on all of them never.
    """
    tensors, random = list(map(as_tensor, values)), np.random.default_rng(0)
    known: dict[Tensor, Array] = {}
    waiting = list(tensors)
    while waiting:
        x, node = waiting[-1], b.producer(waiting[-1])
        if x in known:
            waiting.pop()
        elif x.value is not None:
            known[x] = np.broadcast_to(x.value, (PROBES, *x.shape))
        elif not node or not _is_linear(node):
            known[x] = random.integers(PROBE_RANGE, size=(PROBES, *x.shape)).astype(np.float64)
        elif missing := [operand for operand in node.inputs if operand not in known]:
            waiting += missing
        else:
            assert not isinstance(node.op, Loop)
            known[x] = node.op.evaluate(*(known[operand] for operand in node.inputs))
    return [known[x] for x in tensors]


def _is_linear(node: Node) -> bool:
    if isinstance(node.op, Gather | Select):
        return node.inputs[1 if isinstance(node.op, Gather) else 0].value is not None
    return isinstance(node.op, Sum | Movement | Concat) and node.clip == NO_CLIP
