"""Finds from which step to which each buffer is in use."""

from collections.abc import Sequence

import numpy as np

from edgegen.graph import Array
from edgegen.memory.plan import Buffer, Place, Repeat, Step, flattened


def set_lifetimes(steps: Sequence[Step], inputs: Sequence[Place], outputs: Sequence[Place]) -> list[Buffer]:
    """Sets `born` and `dies`, and gives the arena's buffers. The inputs are written at time 0, before any step."""
    moments = [inputs, *(step.places for step in flattened(steps)), outputs]
    buffers: dict[Buffer, None] = {}
    for time, places in enumerate(moments):
        for buffer in (place.buffer for place in places):
            buffer.born, buffer.dies = buffer.born if buffer in buffers else time, time
            buffers[buffer] = None
    _extend_over_repeats(steps, start=1)
    return [buffer for buffer in buffers if not buffer.in_state]


def _extend_over_repeats(steps: Sequence[Step], start: int) -> None:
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
