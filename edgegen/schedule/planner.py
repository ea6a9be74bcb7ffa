"""Plans a model: by default with all that costs no time, and under a budget with pipelines too."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from edgegen.errors import EdgegenError, listed
from edgegen.graph import Model, Node, Tensor
from edgegen.graph.printer import operation_text
from edgegen.kernels import Lowered, lower_graph
from edgegen.memory.allocation import allocate
from edgegen.memory.lifetimes import arena_bytes_by_layer, bytes_in_use, set_lifetimes
from edgegen.memory.plan import Buffer, Call, Plan, Repeat, Step
from edgegen.schedule.budget import Search, Segment
from edgegen.schedule.concats import ConcatPiece, pieces_in_place
from edgegen.schedule.dataflow import Dataflow
from edgegen.schedule.ordering import order_for_low_peak
from edgegen.schedule.pipeline import Pipeline, can_follow
from edgegen.schedule.steps import StepList
from edgegen.schedule.strips import LayerStrips, Overlap, StripSchedule, strip_height
from edgegen.targets import Costs, Target

ATTEMPTS = 6  # at a plan that fits, each of which leaves more room for gaps between the buffers


@dataclass(frozen=True)
class Planned:
    model: Model  # the one that was given, with its nodes in the plan's order
    plan: Plan


def plan_fastest(model: Model, target: Target) -> Planned:
    """Saves all the RAM that costs no time."""
    pieces = {tensor: piece for graph in model.graph.graphs() for tensor, piece in pieces_in_place(graph).items()}
    model = _reordered(model, pieces)
    layers = lower_graph(model.graph, target, {tensor: piece.pitch for tensor, piece in pieces.items()})
    schedules = list(_free_schedules(Dataflow(model.graph, pieces), layers, target.costs))
    return Planned(model, _plan(model, layers, pieces, schedules))


def plan_within(budget: int, model: Model, target: Target, fastest: Plan) -> Planned:
    """The fastest plan whose arena and state fit `budget`, which those of `fastest` do not."""
    model = _reordered(model, {})
    layers = lower_graph(model.graph, target)
    search = Search(Dataflow(model.graph), layers, {tensor for _, tensor in model.state_tensors}, target.costs)

    def plan_of(segments: Sequence[Segment]) -> Plan:
        return _plan(model, layers, {}, [segment.schedule for segment in segments if segment.schedule])

    allowance = budget - fastest.state_bytes
    for _ in range(ATTEMPTS):
        if not (segments := search.fastest(allowance)):
            break
        if (plan := plan_of(segments)).ram_bytes <= budget:
            return Planned(model, plan)
        # Gaps between the buffers took it over, so the segments must leave room for them.
        allowance = min(allowance - (plan.ram_bytes - budget) // 2, max(segment.bytes for segment in segments) - 1)
    if (plan := plan_of(search.leanest(fastest.arena_bytes))).ram_bytes <= budget:
        return Planned(model, plan)
    least = min(fastest, plan, key=lambda each: each.ram_bytes)
    raise EdgegenError(
        f"The model does not fit --ram {budget}. The least that would do is {least.ram_bytes} bytes, set by "
        f"{_fullest(least)}. Raise --ram, or make the input smaller, as --input-type uint8 does."
    )


def _reordered(model: Model, pieces: Mapping[Tensor, ConcatPiece]) -> Model:
    return replace(model, graph=replace(model.graph, nodes=order_for_low_peak(model.graph, pieces)))


def _free_schedules(flow: Dataflow, layers: Mapping[Node, Lowered], costs: Costs) -> Iterator[StripSchedule]:
    """Each layer by itself, except that bytes are widened a few rows at a time as the first layer reads them."""
    waiting = flow.nodes[::-1]
    while waiting:
        node = waiting.pop()
        if node not in layers or not layers[node].layer.by_rows:
            continue
        widens = node.inputs[0].format.item_bytes == 1 and node.output.format.item_bytes == 2
        if widens and waiting and waiting[-1] in layers and _can_pair(flow, node, waiting[-1]):
            yield Pipeline(flow, [node, waiting.pop()], layers, costs, costs.strip_pixels, parks=False)
        else:
            yield LayerStrips(flow, node, costs, strip_height(node, costs.strip_pixels, costs))


def _can_pair(flow: Dataflow, node: Node, reader: Node) -> bool:
    is_only_reader = flow.readers[node.output] == [reader]
    return is_only_reader and can_follow(flow, [node], reader) and flow.root(reader.output) is reader.output


def _plan(
    model: Model,
    layers: Mapping[Node, Lowered],
    pieces: Mapping[Tensor, ConcatPiece],
    schedules: Sequence[StripSchedule],
) -> Plan:
    draft = StepList(model, layers, pieces, schedules)
    buffers = set_lifetimes(draft.steps, draft.inputs, draft.outputs)
    in_use = bytes_in_use(buffers)
    clearances: dict[tuple[Buffer, Buffer], int] = {}
    for overlap in draft.overlaps.values():
        in_use[overlap.result.born : overlap.operand.dies + 1] -= overlap.saving
        clearances[overlap.result, overlap.operand] = overlap.below
        clearances[overlap.operand, overlap.result] = overlap.above
    floor = int(in_use.max())
    allocate(buffers, clearances, floor)
    # Only now that the offsets are known can a layer be cut into strips that keep clear of its operand.
    single = {schedule.nodes[0]: schedule for schedule in schedules if isinstance(schedule, LayerStrips)}
    steps = list(_in_strips(draft.steps, single, draft.overlaps))
    set_lifetimes(steps, draft.inputs, draft.outputs)
    return Plan(steps, draft.inputs, draft.outputs, list(layers.values()), buffers, floor, draft.state_bytes)


def _in_strips(
    steps: Sequence[Step], schedules: Mapping[Node, LayerStrips], overlaps: Mapping[Node, Overlap]
) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Call) and step.node in overlaps:
            yield from schedules[step.node].steps(step, overlaps[step.node])
        elif isinstance(step, Repeat) and not step.node:
            yield from step.steps  # a pipeline, which no longer needs its wrapper
        else:
            yield step


def _fullest(plan: Plan) -> str:
    if not (in_use := arena_bytes_by_layer(plan)):
        return "its inputs and outputs"
    index = max(in_use, key=lambda index: in_use[index])
    node = plan.layers[index].layer.node
    return f"layer {index}, {operation_text(node)} (ONNX {listed(node.origins)})"
