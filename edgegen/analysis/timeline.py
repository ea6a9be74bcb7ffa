"""A memory plan as it unfolds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgegen.graph import Graph, Loop, Node
from edgegen.memory import Buffer, Call, Plan, Repeat, Step
from edgegen.memory.plan import flattened


@dataclass(frozen=True)
class Execution:
    """One call as it happens. `trip` counts the turns of the model's own loops around it, as one number."""

    call: Call
    counters: Mapping[str, int]
    trip: int


def executions(steps: Sequence[Step], counters: Mapping[str, int] = {}, trip: int = 0) -> Iterator[Execution]:
    for step in steps:
        if isinstance(step, Call):
            yield Execution(step, counters, trip)
        elif isinstance(step, Repeat):
            for turn in range(step.trips):
                inner_trip = trip * step.trips + turn if step.node else trip
                yield from executions(step.steps, {**counters, step.counter: turn}, inner_trip)


def trips_by_node(graph: Graph, trips: int = 1) -> dict[Node, int]:
    """How often each node is computed in one run."""
    counts = dict.fromkeys(graph.nodes, trips)
    for loop in (node.op for node in graph.nodes if isinstance(node.op, Loop)):
        counts |= trips_by_node(loop.body, trips * loop.trips)
    return counts


def layer_at_each_time(plan: Plan) -> list[int | None]:
    """By the time that buffers are born and die at. None stands for a copy, and for the run's two ends."""
    return [None, *(step.layer.index if isinstance(step, Call) else None for step in flattened(plan.steps)), None]


def arena_bytes_by_layer(plan: Plan) -> dict[int, int]:
    """The most of the arena that is in use while each layer runs. Buffers that overlap count once."""
    live: list[list[Buffer]] = [[] for _ in layer_at_each_time(plan)]
    for buffer in sorted(plan.buffers, key=lambda each: each.offset):
        for buffers in live[buffer.born : buffer.dies + 1]:
            buffers.append(buffer)
    most: dict[int, int] = {}
    for layer, buffers in zip(layer_at_each_time(plan), live, strict=True):
        if layer is not None:
            most[layer] = max(most.get(layer, 0), _covered_bytes(buffers))
    return most


def _covered_bytes(rising: Sequence[Buffer]) -> int:
    covered = reached = 0
    for buffer in rising:
        covered += max(0, buffer.end - max(buffer.offset, reached))
        reached = max(reached, buffer.end)
    return covered
