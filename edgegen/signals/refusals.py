"""What `--stream` cannot do, and why."""

from edgegen.errors import EdgegenError, InternalError, quoted, some_of
from edgegen.graph import Model, Tensor, varying_axes
from edgegen.graph.timing import LONGER_CLIP
from edgegen.primitives import Slice
from edgegen.signals.flow import Flow
from edgegen.signals.links import Link, Recurrent, Windowed


def check_streams(model: Model, flow: Flow) -> None:
    """Refuses a model whose first steps depend on where the signal ends."""
    finals: set[Tensor] = set()  # a recurrent layer's last state, and what follows from it
    for index, node in enumerate(model.graph.nodes):
        link = flow.links.get(node)
        reason = flow.unlinked.get(node) or (link and _why_not_endless(link))
        if link and not finals.isdisjoint(node.inputs):
            reason = "it reads a recurrent layer's last state"
        if reason:
            has_layers = any(earlier.macs for earlier in model.graph.nodes[:index])
            or_cut = ", or end the model before that node with --output" if has_layers else ""
            raise EdgegenError(
                f"--stream cannot run ONNX {some_of(node.origins)} on an endless signal, since {reason}. "
                f"Use --slide, which looks at a window{or_cut}."
            )
        if isinstance(link, Recurrent) or not finals.isdisjoint(node.inputs):
            finals.update(x for x in node.outputs if x not in flow.timelines)
    for port, tensor in model.output_tensors:
        timeline, name = flow.timelines.get(tensor), quoted(port.name)
        if not timeline or timeline.repeats > 1:
            has_signals = any(y in flow.timelines for _, y in model.output_tensors if y is not tensor)
            raise EdgegenError(
                f"--stream needs outputs that are signals, but {name} has no axis of time. "
                f"Use --slide{', or choose the other outputs with --output' if has_signals else ''}."
            )
        frac_bits = tensor.quantized_as.frac_bits if tensor.quantized_as else port.offset
        if any(timeline.axis in varying_axes(x, len(tensor.shape)) for x in (frac_bits, port.offset)):
            raise InternalError(f"the steps of {name} differ in scale")
    for (port, _), (after, _) in zip(model.state, model.state_tensors, strict=False):
        if after in flow.timelines:
            raise EdgegenError(
                f"--stream keeps the signal's history itself. Leave out --state for {quoted(port.name)}."
            )
    _check_hop(model, flow)


def _why_not_endless(link: Link) -> str | None:
    node, length = link.node, link.timeline.length
    if length == 1:
        return f"it makes one step of the whole clip (if it need not, {LONGER_CLIP})"
    if 1 < link.period == length:
        return "its constants differ from step to step"
    # The graph cannot tell x[-8:] from x[56:], but no model that maps a signal to a signal drops most of it.
    if (
        isinstance(node.op, Slice)
        and node.op.axis == link.timeline.axis
        and 2 * length < link.operands[0].length * link.rate
    ):
        return f"it keeps only {length} of {link.operands[0].length} steps (if it crops, {LONGER_CLIP})"
    if isinstance(link, Windowed) and link.counts is not None and link.along.before:
        interior = link.along.interior(link.operands[0].length)
        if not interior or link.counts[0] != link.counts[interior[0]]:
            return "it leaves the padding out of its first averages"
    return None


def _check_hop(model: Model, flow: Flow) -> None:
    hop = next(port.time.hop for port in model.inputs if port.time)
    for link in flow.links.values():
        if not flow.suits_hop(link):
            hops = flow.nearest_hops(hop, flow.links.values())
            raise EdgegenError(
                f"A hop of {hop} does not suit the stride of ONNX {some_of(link.node.origins)}. "
                f"Give --stream a hop of {hops}."
            )
