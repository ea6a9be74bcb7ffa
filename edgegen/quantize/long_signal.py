"""The challenge of a long signal: plays the calibration again and again, until the model's state has settled."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import Array, Loop, Model, Node, Port
from edgegen.graph.interpreter import run_graph
from edgegen.quantize.accuracy import sqnr_db
from edgegen.quantize.challenges import MOST_SAMPLES, Challenge, ChallengeKind
from edgegen.quantize.recording import Recording

MOST_NODE_RUNS = 60_000  # for the whole signal, which is about a second of numpy
# In a signal of twice the length, a state that has settled is no larger. A running total is twice as large.
SETTLED_GROWTH, ENDLESS_GROWTH = 1.15, 1.7
UNCHANGED_DB = 40


def with_loops_continued(model: Model, loops: Collection[int]) -> Model:
    """A copy in which these loops, by their position among the graph's, go on from where the last sample left them.

    That is how a stream's loops over time run. It works on a float model and on an integer one alike.
    """
    if not loops:
        return model
    model = model.copy()
    for position, node in enumerate(node for node in model.graph.nodes if isinstance(node.op, Loop)):
        assert isinstance(node.op, Loop)
        for index, last in enumerate(node.outputs[: node.op.carried] if position in loops else []):
            node.inputs[index] = first = replace(last)
            model.graph.inputs.append(first)
            model.graph.outputs.append(last)
            model.state.append((Port.of_state(last), Port.of_state(first)))
    return model


@dataclass(frozen=True)
class LongSignal:
    challenge: Challenge | None  # its end, unless the state had already settled in the calibration
    samples: int  # its length
    growing: list[str]  # the states that show no sign of settling, and whose size the outputs show


def long_signal(model: Model, recording: Recording) -> LongSignal:
    """`recording` has the calibration's state if the model has its own, and none if that is only in continued loops."""
    most = MOST_NODE_RUNS // _node_runs(model.graph.nodes)
    is_stream = len(recording.state) < len(model.state)
    if not is_stream:
        played, most = recording, max(most, len(recording))
        seen = _sizes(played)
        # Short recordings, each from a reset, may all end before the state has settled.
        is_unsettled = len(recording.starts) > 1 or any(map(_is_slow_and_growing, recording.state))
    else:  # each clip of the calibration started afresh, so it saw only the state after one
        played = Recording.of(model, [x[np.arange(2) % len(x)] for x in recording.inputs])
        seen, is_unsettled = _sizes(played), True
    done, sizes, growth = len(played), seen, np.ones(len(seen))
    while is_unsettled and (done <= most or done == 2):
        numbers = (done - 1 + np.arange(done + 1)) % len(recording)
        played = Recording.of(model, [x[numbers] for x in recording.inputs], [each[-1] for each in played.state])
        growth = np.divide(later := _sizes(played), sizes, where=sizes > 0, out=np.ones(len(sizes)))
        done, sizes = 2 * done, np.maximum(sizes, later)
        # A total of noise wanders, and may stand still for a while. Its drift shows once the samples repeat.
        is_unsettled = (is_stream and done < 4 * len(recording)) or bool((growth > SETTLED_GROWTH).any())
    if not (sizes > SETTLED_GROWTH * seen).any():
        return LongSignal(None, done, [])
    end = slice(-min(MOST_SAMPLES, max(most // 16, 2)), None)
    last = Recording([x[end] for x in played.inputs], [each[end] for each in played.state])
    growing = [
        model.state[i][1].name for i in np.flatnonzero(growth > ENDLESS_GROWTH).tolist() if _matters(model, last, i)
    ]
    return LongSignal(Challenge(ChallengeKind.LONG, last), done, growing)


def _matters(model: Model, recording: Recording, state: int) -> bool:
    """Whether the outputs would change if this state doubled again. An LSTM's cell may grow behind its Tanh."""
    inputs = recording.graph_inputs(model, np.arange(len(recording)))
    now = run_graph(model.graph, inputs)
    inputs[len(model.inputs) + state] *= np.where(_is_largest(inputs[len(model.inputs) + state]), 2, 1)
    return min(map(sqnr_db, now[: len(model.outputs)], run_graph(model.graph, inputs))) < UNCHANGED_DB


def _is_largest(values: Array) -> Array:
    """Flags the elements that are near the peak, and so are the ones that grow."""
    return np.asarray(np.abs(values) > np.abs(values).max() / 4)


def _sizes(recording: Recording) -> Array:
    """The largest magnitude of each state."""
    return np.array([np.abs(each).max() for each in recording.state], np.float64)


def _is_slow_and_growing(values: Array) -> bool:
    """A state that moves by a tenth a step remembers about 100 steps. Slow means a quarter of the recording or more."""
    if len(values) < 2:
        return False
    early, late = (np.square(half, dtype=np.float64).mean() for half in np.array_split(values, 2))
    is_slow = np.square(np.diff(values, axis=0), dtype=np.float64).mean() * len(values) / 4 < early + late
    return bool(is_slow and late > early * SETTLED_GROWTH**2)


def _node_runs(nodes: Collection[Node]) -> int:
    return 1 + sum(n.op.trips * _node_runs(n.op.body.nodes) if isinstance(n.op, Loop) else 1 for n in nodes)
