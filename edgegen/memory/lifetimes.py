"""Finds from which step to which each buffer is in use."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from edgegen.graph import Array
from edgegen.memory.occupancy import Coverage
from edgegen.memory.plan import Buffer, Call, Place, Plan, Region, Repeat, Step, flattened


def set_lifetimes(steps: Sequence[Step], inputs: Sequence[Place], outputs: Sequence[Place]) -> list[Buffer]:
    """Sets `born` and `dies`, and gives the arena's buffers. The inputs are written at time 0, before any step."""
    moments = [inputs, *(step.places for step in flattened(steps)), outputs]
    buffers: dict[Buffer, None] = {}
    for time, places in enumerate(moments):
        for buffer in (place.buffer for place in places):
            if buffer not in buffers:
                buffers[buffer] = None
                buffer.born = time
            buffer.dies = time
    _extend_over_repeats(steps, start=1)
    return [buffer for buffer in buffers if buffer.region is Region.ARENA]


def _extend_over_repeats(steps: Sequence[Step], start: int) -> None:
    """A buffer that a Repeat uses is in use throughout it, unless each trip of a Loop fills it afresh."""
    for step in steps:
        end = start + sum(1 for _ in flattened([step])) - 1
        if isinstance(step, Repeat):
            _extend_over_repeats(step.steps, start)
            for place in step.places:
                buffer = place.buffer
                within_a_trip = (
                    start <= buffer.born and buffer.dies <= end and step.counter not in dict(place.offset.terms)
                )
                if not (step.node and within_a_trip):
                    buffer.born, buffer.dies = min(buffer.born, start), max(buffer.dies, end)
        start = end + 1


def bytes_in_use(buffers: Sequence[Buffer]) -> Array:
    """At each time."""
    changes = np.zeros(max(buffer.dies for buffer in buffers) + 2, np.int64)
    for buffer in buffers:
        changes[buffer.born] += buffer.size
        changes[buffer.dies + 1] -= buffer.size
    return changes.cumsum()[:-1]


def layer_at_each_time(plan: Plan) -> list[int | None]:
    """By the time that buffers are born and die at. None stands for a copy, and for the run's two ends."""
    return [None, *(step.layer.index if isinstance(step, Call) else None for step in flattened(plan.steps)), None]


def arena_bytes_by_layer(plan: Plan) -> dict[int, int]:
    """The most of the arena that is in use while each layer runs. Buffers that overlap count once."""
    events: dict[int, list[tuple[Buffer, int]]] = defaultdict(list)
    for buffer in plan.buffers:
        events[buffer.born].append((buffer, 1))
        events[buffer.dies + 1].append((buffer, -1))
    in_use = Coverage()
    most: dict[int, int] = {}
    for time, layer in enumerate(layer_at_each_time(plan)):
        for buffer, count in events[time]:
            in_use.add(buffer.offset, buffer.end, count)
        if layer is not None:
            most[layer] = max(most.get(layer, 0), sum(end - start for start, end in in_use.spans()))
    return most
