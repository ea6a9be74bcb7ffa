"""Plans a model's memory."""

from edgegen.graph import Model
from edgegen.kernels import Target, lower_graph
from edgegen.memory.allocation import allocate
from edgegen.memory.lifetimes import bytes_in_use, set_lifetimes
from edgegen.memory.plan import Plan
from edgegen.memory.schedule import Schedule


def plan_memory(model: Model, target: Target) -> Plan:
    layers = lower_graph(model.graph, target)
    schedule = Schedule(model, layers)
    buffers = set_lifetimes(schedule.steps, schedule.inputs, schedule.outputs)
    allocate(buffers)
    floor = int(bytes_in_use(buffers).max())
    return Plan(
        schedule.steps, schedule.inputs, schedule.outputs, list(layers.values()), buffers, floor, schedule.state_bytes
    )
