"""Makes a model of a window or a clip run a hop at a time, for `--slide` and `--stream`.

`links` says how each node's steps depend on those of its operands, and `flow` follows time through the graph. `slide`
and `stream` then go from the outputs backwards, and choose the steps that a run computes and those that it keeps in a
delay line. `rebuilding` writes the new graph, with one node for each old one.
"""

from dataclasses import replace

from edgegen.graph import Model
from edgegen.integer_passes.signals.flow import Flow
from edgegen.integer_passes.signals.refusals import check_streams
from edgegen.integer_passes.signals.slide import slide
from edgegen.integer_passes.signals.stream import stream
from edgegen.quantize import Quantized


def with_time_marked(model: Model) -> Model:
    """A float model with its `time_axes`, if it is to be a stream. One that cannot be is refused, and early."""
    if not model.is_stream:
        return model
    check_streams(model, flow := Flow.of(model))
    return replace(model, time_axes={tensor: timeline.axis for tensor, timeline in flow.timelines.items()})


def run_by_hops(quantized: Quantized) -> None:
    if any(port.time for port in quantized.model.inputs):
        (stream if quantized.model.is_stream else slide)(quantized.model)
