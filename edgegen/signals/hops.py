"""Between the hops that `--slide` and `--stream` take, and the windows or clips that the ONNX model does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgegen.data import Samples
from edgegen.errors import EdgegenError
from edgegen.frontend.oracle import OracleUnavailable, run_on_any_length
from edgegen.graph import Array, Model, Port
from edgegen.graph.arrays import resized
from edgegen.graph.interpreter import concatenated
from edgegen.graph.timing import LONGER_CLIP, cut_up, joined, recordings
from edgegen.quantize.float_model import FloatModel
from edgegen.signals.wholes import Wholes

FEWEST_RUNS, FEWEST_WHOLES = 64, 2  # of the calibration's samples, that are run by hops


@dataclass(frozen=True)
class Expected:
    """The float model's outputs for some of the runs."""

    outputs: list[Array]  # shaped as a run gives them
    runs: Array  # the numbers of those runs. A stream gives these outputs its delay later.
    wholes: Wholes  # the samples, or the windows or clips that the hops make up
    no_oracle: str | None
    is_first_clip_only: bool = False  # the ONNX model takes clips of one length only

    @staticmethod
    def of(real: FloatModel, wholes: Wholes, runs: Array) -> Expected:
        outputs, reasons = zip(*map(real.outputs, wholes.batches()), strict=True)
        return Expected(concatenated(outputs), runs, wholes, next(filter(None, reasons), None))

    def matching(self, ports: Sequence[Port], ours: Sequence[Array]) -> list[Array]:
        """The part of our outputs that goes with `outputs`."""
        due = (
            cut_up(_from(joined(y, time.axis), time.axis, time.delay), time.axis, time.hop)
            if (time := port.time)
            else y
            for port, y in zip(ports, ours, strict=True)
        )
        return [y[self.runs] for y in due]


def calibration_by_hops(model: Model, samples: Samples) -> Samples:
    """The first windows or clips of the calibration, as one signal."""
    ports = model.inputs
    runs = max(FEWEST_RUNS, FEWEST_WHOLES * max(port.time.hops for port in ports if port.time), 2 * model.settling_runs)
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


def runs_to_compare(model: Model, hops: Samples) -> Array:
    """The numbers of the runs whose outputs are due, which leaves out the first few of each recording."""
    skipped, spans = model.settling_runs, recordings(hops.starts, len(hops))
    if (longest := max(map(len, spans))) <= skipped:
        raise EdgegenError(
            f"The data's longest recording has {longest:,} hops, but the outputs of the first {skipped:,} say nothing "
            "about the model. Give a longer signal."
        )
    return np.concatenate([np.arange(each.start + skipped, each.stop) for each in spans])


def expected_for(model: Model, real: FloatModel, hops: Sequence[Array], starts: Sequence[int] = (0,)) -> Expected:
    """For the `runs_to_compare` of these hops."""
    spans = [each for each in recordings(starts, len(hops[0])) if len(each) > model.settling_runs]
    return _of_streams(model, real, hops, spans) if model.is_stream else _of_slide(model, real, hops, spans)


def _of_slide(model: Model, real: FloatModel, hops: Sequence[Array], spans: Sequence[range]) -> Expected:
    """Window n is that of run n + `skipped`. The windows are views of the signal, and take no memory of their own."""
    skipped, windows = model.warm_up_runs, []
    for port, x in zip(model.inputs, hops, strict=True):
        if time := port.time:
            signal = _from(joined(x, time.axis), time.axis, (skipped + 1) * time.hop - time.length)
            at_each_step = sliding_window_view(signal, resized(signal.shape, time.axis, time.length))
            windows.append(at_each_step.reshape(-1, *at_each_step.shape[signal.ndim :])[:: time.hop])
        else:
            windows.append(x[skipped:])
    wholes = Wholes(windows, [range(each.start, each.stop - skipped) for each in spans], bool(real.interface.state))
    return Expected.of(real, wholes, np.concatenate([each[skipped:] for each in spans]))


def _of_streams(model: Model, real: FloatModel, hops: Sequence[Array], spans: Sequence[range]) -> Expected:
    signals = ([x[each.start : each.stop] for x in hops] for each in spans)
    parts = [expected_of_recording(model, real, each) or _of_first_clip(model, real, each) for each in signals]
    clips = concatenated(part.wholes.arrays for part in parts)
    firsts = np.cumsum([0, *(len(part.wholes.arrays[0]) for part in parts)]).tolist()
    return Expected(
        concatenated(part.outputs for part in parts),
        np.concatenate([part.runs + each.start for part, each in zip(parts, spans, strict=True)]),
        Wholes(clips, recordings(firsts, len(clips[0])), bool(real.interface.state)),
        parts[0].no_oracle,
        any(part.is_first_clip_only for part in parts),
    )


def expected_of_recording(model: Model, real: FloatModel, hops: Sequence[Array]) -> Expected | None:
    """Of a stream, from the model on the whole recording. None if its file has the clip's length built in."""
    signals, runs = _signals(model, hops), len(hops[0])
    clips = _clips(model.inputs, signals)
    # Silence after the end changes no step that is due, and keeps those clear of whatever the model does at its end.
    padded = [_filled(x, p, len(clips[0]) + 2) for p, x in zip(model.inputs, signals, strict=True)]
    results = _on_recording(model, real, padded, runs)
    return _of_one_stream(real, _due(model, results, runs), clips) if results else None


def _of_first_clip(model: Model, real: FloatModel, hops: Sequence[Array]) -> Expected:
    clips, runs = _clips(model.inputs, _signals(model, hops)), len(hops[0])
    outputs, no_oracle = real.outputs([x[:1] for x in clips])
    # The steps that are due after the clip's last hop show its end, which the recording does not have there.
    in_a_clip = min(port.time.length // port.time.hop for port in model.inputs if port.time)
    expected = _of_one_stream(real, _due(model, [y[0] for y in outputs], min(runs, in_a_clip)), clips)
    return replace(expected, no_oracle=no_oracle, is_first_clip_only=runs > in_a_clip)


def _of_one_stream(real: FloatModel, outputs: list[Array], clips: Sequence[Array]) -> Expected:
    wholes = Wholes(clips, [range(len(clips[0]))], bool(real.interface.state))
    return Expected(outputs, np.arange(len(outputs[0])), wholes, None)


def _signals(model: Model, hops: Sequence[Array]) -> list[Array]:
    return [joined(x, port.time.axis) if port.time else x[0] for port, x in zip(model.inputs, hops, strict=True)]


def _due(model: Model, results: Sequence[Array], runs: int) -> list[Array]:
    """The hops of the results that a stream has given after so many runs."""
    times, settled = [port.time for port in model.outputs if port.time], max(runs - model.settling_runs, 0)
    due = [cut_up(y, time.axis, time.hop)[:settled] for y, time in zip(results, times, strict=True)]
    if not (count := min(map(len, due))):
        raise EdgegenError(f"A clip gives the model less than a hop of output to compare. So {LONGER_CLIP}.")
    return [y[:count] for y in due]


def _on_recording(model: Model, real: FloatModel, signals: Sequence[Array], runs: int) -> list[Array] | None:
    """None if the outputs do not grow with the recording, as where a Reshape or a Slice has the clip's length."""
    try:
        results = run_on_any_length(real.proto, real.interface, signals)
    except OracleUnavailable:
        return None
    for port, y in zip(model.outputs, results, strict=True):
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
