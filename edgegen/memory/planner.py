"""Plans a model's memory: by default with all that costs no time, and under a budget with pipelines too."""

from collections.abc import Iterator, Mapping, Sequence

from edgegen.errors import EdgegenError, listed
from edgegen.graph import Model, Node, Tensor
from edgegen.graph.printer import operation_text
from edgegen.kernels import Lowered, Target, lower_graph
from edgegen.memory.allocation import allocate
from edgegen.memory.budget import Search, Segment
from edgegen.memory.flow import Flow
from edgegen.memory.joins import Join, find_joins
from edgegen.memory.lifetimes import arena_bytes_by_layer, bytes_in_use, set_lifetimes
from edgegen.memory.ordering import order_for_low_peak
from edgegen.memory.pipeline import Pipeline, can_follow
from edgegen.memory.plan import Buffer, Call, Plan, Repeat, Step, flattened
from edgegen.memory.pools import make_pools_running
from edgegen.memory.rolling import rolled
from edgegen.memory.schedule import Schedule
from edgegen.memory.sweeps import LayerSweep, Overlap, Sweep, strip_height

ATTEMPTS = 6


def plan_memory(model: Model, target: Target, budget: int | None = None) -> Plan:
    """The fastest plan whose arena and state fit `budget`. The graph's nodes are changed to match it."""
    joins = {piece: join for graph in model.graph.graphs() for piece, join in find_joins(graph).items()}
    order_for_low_peak(model.graph, joins)
    layers = lower_graph(model.graph, target, {piece: join.pitch for piece, join in joins.items()})
    plan = _plan(model, layers, joins, list(_free_sweeps(Flow(model.graph, joins), layers, target.strip_pixels)))
    return plan if budget is None or plan.ram_bytes <= budget else _within(budget, model, target, plan)


def _free_sweeps(flow: Flow, layers: Mapping[Node, Lowered], pixels: int) -> Iterator[Sweep]:
    """Each layer by itself, except that bytes are widened a few rows at a time as the first layer reads them."""
    waiting = [node for node in reversed(flow.nodes) if node in layers]
    while waiting:
        if layers[node := waiting.pop()].layer.by_rows:
            widens = node.inputs[0].format.item_bytes < node.output.format.item_bytes == 2
            reader = waiting[-1] if waiting and flow.readers[node.output] == waiting[-1:] else None
            follows = reader and flow.nodes[flow.nodes.index(node) + 1] is reader and can_follow(flow, [node], reader)
            if widens and reader and follows and flow.root(reader.output) is reader.output:
                yield Pipeline(flow, [node, waiting.pop()], layers, pixels, parks=False)
            else:
                yield LayerSweep(flow, node, strip_height(node, pixels))


def _within(budget: int, model: Model, target: Target, default: Plan) -> Plan:
    make_pools_running(model.graph)
    order_for_low_peak(model.graph, {})
    layers = lower_graph(model.graph, target)
    search = Search(Flow(model.graph), layers, {tensor for _, tensor in model.state_tensors})

    def planned(segments: Sequence[Segment]) -> Plan:
        return _plan(model, layers, {}, [segment.sweep for segment in segments if segment.sweep])

    allowance = budget - default.state_bytes
    for _ in range(ATTEMPTS):
        if not (segments := search.fastest(allowance)):
            break
        if (plan := planned(segments)).ram_bytes <= budget:
            return plan
        # Gaps between the buffers took it over, so the segments must leave room for them.
        allowance = min(allowance - (plan.ram_bytes - budget) // 2, max(segment.bytes for segment in segments) - 1)
    if (plan := planned(search.leanest(default.arena_bytes))).ram_bytes <= budget:
        return plan
    least = min(default, plan, key=lambda each: each.ram_bytes)
    raise EdgegenError(
        f"The model does not fit --ram {budget}. The least that would do is {least.ram_bytes} bytes, set by "
        f"{_fullest(least)}. Raise --ram, or make the input smaller, as --input-type uint8 does."
    )


def _plan(model: Model, layers: Mapping[Node, Lowered], joins: Mapping[Tensor, Join], sweeps: Sequence[Sweep]) -> Plan:
    schedule = Schedule(model, layers, joins, sweeps)
    buffers = set_lifetimes(schedule.steps, schedule.inputs, schedule.outputs)
    in_use = bytes_in_use(buffers)
    clearances: dict[tuple[Buffer, Buffer], int] = {}
    for overlap in schedule.overlaps.values():
        in_use[overlap.result.born : overlap.operand.dies + 1] -= overlap.saving
        clearances |= {
            (overlap.result, overlap.operand): overlap.below,
            (overlap.operand, overlap.result): overlap.above,
        }
    allocate(buffers, clearances, floor := int(in_use.max()))
    single = {sweep.nodes[0]: sweep for sweep in sweeps if isinstance(sweep, LayerSweep)}
    steps = list(_in_strips(schedule.steps, single, schedule.overlaps))
    set_lifetimes(steps, schedule.inputs, schedule.outputs)
    return Plan(steps, schedule.inputs, schedule.outputs, list(layers.values()), buffers, floor, schedule.state_bytes)


def _in_strips(
    steps: Sequence[Step], sweeps: Mapping[Node, LayerSweep], overlaps: Mapping[Node, Overlap]
) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Call) and step.node in overlaps:
            yield from rolled(sweeps[step.node].calls(step, overlaps[step.node]))
        elif isinstance(step, Repeat) and not step.node:
            yield from rolled(list(flattened(step.steps)))
        else:
            yield step


def _fullest(plan: Plan) -> str:
    if not (in_use := arena_bytes_by_layer(plan)):
        return "its inputs and outputs"
    node = plan.layers[index := max(in_use, key=in_use.__getitem__)].layer.node
    return f"layer {index}, {operation_text(node)} (ONNX {listed(node.origins)})"
