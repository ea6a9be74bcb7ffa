"""Makes a model of a window or a clip run a hop at a time, for `--slide` and `--stream`. No output bit changes.

Take a convolution with 3 taps on a window of 100 steps, and a hop of 4. The next window shares all but 4 steps with
this one, so a run computes only the 4 newest results. It reads 6 inputs for them: 4 are new, and 2 come from a delay
line in the state.

`links` says which steps of its operands each node reads, and `flow` follows time through the graph. `slide` and
`stream` then go from the outputs backwards, and choose the steps that a run computes and those that it keeps.
`rebuilding` writes the new graph, and `delay_lines` picks how each line is stored. `hops` converts samples,
and `long_run` judges a stream.
"""

from collections.abc import Callable
from dataclasses import replace

from edgegen.graph import Model, Tensor
from edgegen.options import Options
from edgegen.quantize import Quantized
from edgegen.signals.delay_lines import with_lines_stored
from edgegen.signals.flow import Flow
from edgegen.signals.long_run import accuracy_on_long_signal
from edgegen.signals.refusals import check_streams
from edgegen.signals.result import HopMisfit, Signal
from edgegen.signals.slide import slide
from edgegen.signals.stream import stream
from edgegen.targets import estimated_cycles
from edgegen.targets.costs import DSP


def time_axes(model: Model, options: Options) -> dict[Tensor, int]:
    """The axis of time in each signal of a float model under `--stream`. A model that cannot stream is refused."""
    if not options.stream:
        return {}
    check_streams(model, flow := Flow.of(model, is_stream=True))
    return {tensor: timeline.axis for tensor, timeline in flow.timelines.items()}


def run_by_hops(whole: Quantized, options: Options, ram_of: Callable[[Quantized], int] | None = None) -> Signal | None:
    """None without `--slide` or `--stream`. `ram_of` gives the RAM that a model's plan takes.

    Where padding makes a slide compute some steps of a layer again, it can keep the layer's other steps, or be *lean*
    and compute them all. With `ram_of`, it is lean if keeping them does not fit `--ram`. With no budget it is lean
    unless keeping them saves as much as it costs: twice the RAM must halve the cycles.
    """
    if options.stream:
        return _with_lines_stored(stream(whole.copy()))
    if not options.slide:
        return None
    keeping = _with_lines_stored(slide(whole.copy(), is_lean=False))
    if not (ram_of and keeping.repeated):
        return keeping
    lean = _with_lines_stored(slide(whole.copy(), is_lean=True))
    slowdown = estimated_cycles(lean.quantized.model.graph, DSP) / estimated_cycles(keeping.quantized.model.graph, DSP)
    if slowdown <= 1:
        return keeping
    lean_bytes = ram_of(lean.quantized)
    most_bytes = slowdown * lean_bytes if options.ram is None else max(options.ram, lean_bytes)
    return lean if ram_of(keeping.quantized) > most_bytes else keeping


def _with_lines_stored(signal: Signal) -> Signal:
    return replace(signal, quantized=with_lines_stored(signal.quantized))
