"""The body of the `run` function."""

from collections.abc import Iterator, Sequence

from edgegen.graph import Tensor
from edgegen.kernels.syntax import element_type
from edgegen.memory import Call, Copy, Place, Step


def step_lines(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Call):
            yield f"LAYER({step.layer.index}, {step.layer.layer.name}({', '.join(_arguments(step))}));"
        elif isinstance(step, Copy):
            yield f"memmove({_pointer(step.target, 'uint8_t')}, {_pointer(step.source, 'uint8_t')}, {step.size});"
        else:
            yield f"for (int {step.counter} = 0; {step.counter} < {step.trips}; {step.counter}++) {{"
            yield from (f"    {line}" for line in step_lines(step.steps))
            yield "}"


def _arguments(call: Call) -> Iterator[str]:
    tensors: list[Tensor] = [*call.variables, call.node.output]
    for place, tensor in zip([*call.operands, call.result], tensors, strict=True):
        yield _pointer(place, element_type(tensor.format))
    if call.scratch:
        yield _pointer(call.scratch, "int16_t")
    yield from map(str, call.rows or ())


def _pointer(place: Place, c_type: str) -> str:
    return f"AT({'state' if place.buffer.in_state else 'arena'}, {c_type}, {place.address})"
