"""Between the hops that `--slide` and `--stream` take, and the windows or clips that the ONNX model does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgegen.compiler import Compilation
from edgegen.data import Samples
from edgegen.errors import EdgegenError
from edgegen.frontend.oracle import OracleUnavailable, run_on_any_length
from edgegen.graph import Array, Port
from edgegen.graph.arrays import resized
from edgegen.graph.timing import cut_up, joined

FEWEST_RUNS, FEWEST_WHOLES = 64, 2  # of the calibration's samples, that are run by hops


@dataclass(frozen=True)
class Expected:
    """The float model's outputs for some consecutive hops."""

    outputs: list[Array]  # shaped as a run gives them, for the runs that can be compared
    first_steps: list[int]  # where those start in each output of ours: a run of a slide, or a step of a stream
    wholes: list[Array]  # the windows or clips that the hops make up
    no_oracle: str | None
    note: str | None = None

    def matching(self, ports: Sequence[Port], ours: Sequence[Array]) -> list[Array]:
        """The part of our outputs that goes with `outputs`."""
        late = (
            cut_up(_from(joined(y, port.time.axis), port.time.axis, first), port.time.axis, port.time.hop)
            if port.time
            else y[first:]
            for port, y, first in zip(ports, ours, self.first_steps, strict=True)
        )
        return [y[: len(exact)] for y, exact in zip(late, self.outputs, strict=True)]


def calibration_by_hops(compilation: Compilation) -> Samples:
    """The first windows or clips of the calibration, as one signal."""
    ports, samples = compilation.program.model.inputs, compilation.samples
    runs = max(FEWEST_RUNS, FEWEST_WHOLES * _runs_in_a_whole(ports), 2 * compilation.program.model.settling_runs)
    hops = [
        cut_up(
            joined(np.resize(x, (runs, *x.shape[1:]))[: -(-runs * time.hop // time.length)], time.axis),
            time.axis,
            time.hop,
        )
        if (time := port.time)
        else np.resize(x, (runs, *x.shape[1:]))
        for port, x in zip(ports, samples.inputs, strict=True)
    ]
    return Samples([x[:runs] for x in hops])


def expected_for(compilation: Compilation, hops: Sequence[Array]) -> Expected:
    if len(hops[0]) <= (skipped := compilation.program.model.settling_runs):
        raise EdgegenError(
            f"The data has {len(hops[0]):,} hops, but the outputs of the first {skipped:,} say nothing about the "
            "model. Give a longer signal."
        )
    return (_of_stream if compilation.program.model.is_stream else _of_slide)(compilation, hops, skipped)


def _of_slide(compilation: Compilation, hops: Sequence[Array], skipped: int) -> Expected:
    windows = []
    for port, x in zip(compilation.program.model.inputs, hops, strict=True):
        if time := port.time:
            signal, ends = joined(x, time.axis), np.arange(skipped + 1, len(x) + 1) * time.hop
            steps = np.add.outer(ends, np.arange(-time.length, 0))
            windows.append(np.moveaxis(signal.take(steps, time.axis), time.axis, 0))
        else:
            windows.append(x[skipped:])
    outputs, no_oracle = compilation.float_outputs(windows)
    return Expected(outputs, [skipped] * len(outputs), windows, no_oracle)


def _of_stream(compilation: Compilation, hops: Sequence[Array], skipped: int) -> Expected:
    """The model gets the whole recording or, if its file has the clip's length built in, the first clip."""
    model, runs = compilation.program.model, len(hops[0])
    times = [port.time for port in model.outputs if port.time]
    signals = [joined(x, p.time.axis) if p.time else x[0] for p, x in zip(model.inputs, hops, strict=True)]
    clips = _clips(model.inputs, signals)
    # Silence after the end changes no step that is due, and keeps those clear of whatever the model does at its end.
    padded = [_filled(x, p, len(clips[0]) + 2) for p, x in zip(model.inputs, signals, strict=True)]
    no_oracle = note = None
    if not (results := _on_recording(compilation, padded, runs)):
        outputs, no_oracle = compilation.float_outputs([x[:1] for x in clips])
        results = [y[0] for y in outputs]
        # The steps that are due after the clip's last hop show its end, which the recording does not have there.
        if runs > (in_a_clip := min(port.time.length // port.time.hop for port in model.inputs if port.time)):
            runs = in_a_clip
            note = "The ONNX model takes clips of one length only, so the SQNR is that of the data's first clip."
    due = [cut_up(y, time.axis, time.hop)[: max(runs - skipped, 0)] for y, time in zip(results, times, strict=True)]
    if not (count := min(map(len, due))):
        raise EdgegenError("A clip gives the model less than a hop of output to compare. Give a longer --input-shape.")
    return Expected([y[:count] for y in due], [time.delay for time in times], clips, no_oracle, note)


def _on_recording(compilation: Compilation, signals: Sequence[Array], runs: int) -> list[Array] | None:
    """None if the outputs do not grow with the recording, as where a Reshape or a Slice has the clip's length."""
    try:
        results = run_on_any_length(compilation.proto, compilation.interface, signals)
    except OracleUnavailable:
        return None
    for port, y in zip(compilation.program.model.outputs, results, strict=True):
        assert port.time
        axis, least = port.time.axis, runs * port.time.hop - port.time.delay
        if y.ndim != len(port.shape) or y.shape != resized(port.shape, axis, y.shape[axis]) or y.shape[axis] < least:
            return None
    return results


def _clips(ports: Sequence[Port], signals: Sequence[Array]) -> list[Array]:
    parts = [
        cut_up(_filled(x, port, 1), port.time.axis, port.time.length) if port.time else x[None]
        for port, x in zip(ports, signals, strict=True)
    ]
    count = min(len(x) for port, x in zip(ports, parts, strict=True) if port.time)
    return [np.resize(x, (count, *x.shape[1:])) for x in parts]


def _filled(signal: Array, port: Port, clips: int) -> Array:
    """With enough silence at its end for so many clips."""
    if not (time := port.time):
        return signal
    missing = max(0, clips * time.length - signal.shape[time.axis])
    return np.pad(signal, [(0, missing if axis == time.axis else 0) for axis in range(signal.ndim)])


def _from(signal: Array, axis: int, first: int) -> Array:
    return np.split(signal, [first], axis)[1]


def _runs_in_a_whole(ports: Sequence[Port]) -> int:
    return max(-(-port.time.length // port.time.hop) for port in ports if port.time)
