"""The body of the `run` function."""

from collections.abc import Iterator, Sequence

from edgegen.codegen.text import commented
from edgegen.graph import Tensor
from edgegen.graph.arrays import shape_text
from edgegen.graph.printer import operation_text
from edgegen.kernels import Lowered
from edgegen.kernels.common.syntax import element_type
from edgegen.memory import Call, Copy, Place, Repeat, Step
from edgegen.memory.plan import interleaved, layers_in


def step_lines(steps: Sequence[Step]) -> Iterator[str]:
    for group in interleaved(steps):
        if layers := layers_in(group):
            is_loop = any(isinstance(step, Repeat) and step.node for step in group)
            yield f"/* {'For each step of a sequence' if is_loop else _heading(layers, len(group))} */"
        yield from _lines(group)


def _heading(layers: Sequence[Lowered], steps: int) -> str:
    node = layers[-1].layer.node
    if len(layers) > 1:
        return f"Layers {layers[0].index} to {layers[-1].index}, row by row -> {shape_text(node.output.shape)}"
    heading = f"{commented(operation_text(node))} -> {shape_text(node.output.shape)}"
    return f"{heading}, in strips of rows" if steps > 1 else heading


def _lines(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Call):
            yield f"LAYER({step.layer.index}, {step.layer.layer.name}({', '.join(_arguments(step))}));"
        elif isinstance(step, Copy):
            function = "memmove" if step.source.buffer is step.target.buffer else "memcpy"
            yield f"{function}({_pointer(step.target, 'uint8_t')}, {_pointer(step.source, 'uint8_t')}, {step.size});"
        else:
            yield f"for (int {step.counter} = 0; {step.counter} < {step.trips}; {step.counter}++) {{"
            yield from (f"    {line}" for line in (step_lines if step.node else _lines)(step.steps))
            yield "}"


def _arguments(call: Call) -> Iterator[str]:
    tensors: list[Tensor] = [*call.variables, call.node.output]
    for place, tensor in zip([*call.operands, call.result], tensors, strict=True):
        yield "read, context" if place.buffer.is_fed else _pointer(place, element_type(tensor.format))
    if call.scratch:
        yield _pointer(call.scratch, "int16_t")
    if call.staging:
        yield _pointer(call.staging, "int32_t")
    if call.visit:
        yield str(call.visit)
    yield from map(str, call.rows or ())


def _pointer(place: Place, c_type: str) -> str:
    return f"AT({'state' if place.buffer.in_state else 'arena'}, {c_type}, {place.address})"
