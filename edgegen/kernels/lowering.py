"""Turns each node that computes something into a C function, once for each instruction set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgegen.graph import Graph, Loop, Model, Node, Tensor
from edgegen.kernels.kernel import Code, Constant, Definition, InstructionSet, Kernel, Layer
from edgegen.kernels.rows import row_windows
from edgegen.kernels.running import running_pool_kernel
from edgegen.kernels.runtime import helpers_used_by, identifiers
from edgegen.kernels.scaled_pool import ScaledPool
from edgegen.kernels.syntax import affine, element_type
from edgegen.kernels.targets import Target
from edgegen.primitives import Concat, Elementwise, IntConv
from edgegen.primitives.movement import Movement
from edgegen.primitives.pool import Pooling
from edgegen.resources import render

ALIGNMENT = 4


def is_view(node: Node) -> bool:
    """Whether the result already lies within the operand, aligned, so that nothing needs to run."""
    if not isinstance(node.op, Movement) or node.inputs[0].value is not None:
        return False
    offset = node.op.view_offset(node.inputs[0].shape)
    return offset is not None and offset * node.output.format.item_bytes % ALIGNMENT == 0


@dataclass(frozen=True, eq=False)
class Lowered:
    """A layer with its kernel for each instruction set. Its function has one signature on all of them."""

    index: int
    layer: Layer
    kernels: dict[InstructionSet, Kernel]

    @cached_property
    def scratch_bytes(self) -> int:
        return max(kernel.scratch_bytes for kernel in self.kernels.values())

    def weight_bytes(self, instruction_set: InstructionSet) -> int:
        return sum(each.bytes for each in self.kernels[instruction_set].definitions if isinstance(each, Constant))

    def definitions(self, instruction_set: InstructionSet) -> list[Definition]:
        """All the C that the layer needs, each after what it uses, and last its own function."""
        kernel = self.kernels[instruction_set]
        own = [*kernel.definitions, _function(self.layer, kernel.body, bool(self.scratch_bytes))]
        return list(dict.fromkeys(d for each in own for d in [*_helpers_of(each), each]))


def lower_graph(graph: Graph, target: Target, pitches: Mapping[Tensor, int] = {}) -> dict[Node, Lowered]:
    lowered: dict[Node, Lowered] = {}
    for node in graph.walk():
        joined_in_place = isinstance(node.op, Concat) and all(tensor in pitches for tensor in node.inputs)
        if not (isinstance(node.op, Loop) or is_view(node) or joined_in_place):
            pitch = pitches.get(node.output, (node.output.shape or (1,))[-1])
            layer = Layer(f"{node.op.name}_{len(lowered)}", node, row_windows(node) is not None, pitch)
            lowered[node] = Lowered(
                len(lowered), layer, {each: _kernel(layer, each) for each in target.instruction_sets}
            )
    return lowered


def constant_bytes(model: Model, layers: Sequence[Lowered], target: Target) -> int:
    """On the instruction set that needs the most, and with the scales and offsets that the header publishes."""
    published = (port.conversion(tensor.format) for port, tensor in [*model.input_tensors, *model.output_tensors])
    weights = max(sum(layer.weight_bytes(each) for layer in layers) for each in target.instruction_sets)
    return weights + sum(array.nbytes for pair in published for array in pair)


def _helpers_of(definition: Definition) -> list[Code]:
    return helpers_used_by(definition.text) if isinstance(definition, Code) else []


def _kernel(layer: Layer, instruction_set: InstructionSet) -> Kernel:
    if isinstance(layer.node.op, IntConv | Pooling) and layer.result.shape[0] > 1:
        kernel = _for_each_image(layer, instruction_set)
    elif isinstance(layer.node.op, ScaledPool):
        kernel = _scaled_pool(layer, layer.node.op, instruction_set)
    else:
        kernel = next(filter(None, (make(layer) for make in (running_pool_kernel, *instruction_set.makers))))
    constants = {index: x for index, x in enumerate(layer.operands) if x.value is not None}
    arrays = {i: _constant_operand(layer, i, x) for i, x in constants.items() if f"x{i}" in identifiers(kernel.body)}
    pointers = [f"const {array.values.dtype}_t *const x{index} = {array.name};" for index, array in arrays.items()]
    return replace(
        kernel, body="\n".join([*pointers, kernel.body]), definitions=(*arrays.values(), *kernel.definitions)
    )


def _constant_operand(layer: Layer, index: int, tensor: Tensor) -> Constant:
    """Kernels that broadcast take a constant in its compact form."""
    assert tensor.value is not None
    values = (
        tensor.value if isinstance(layer.node.op, Elementwise | Concat) else np.broadcast_to(tensor.value, tensor.shape)
    )
    return layer.constant(f"x{index}", values, tensor.format.dtype)


def _for_each_image(layer: Layer, instruction_set: InstructionSet) -> Kernel:
    *inputs, result = (replace(x, shape=(1, *x.shape[1:]), value=None) for x in [*layer.operands, layer.result])
    image = replace(
        layer, name=f"{layer.name}_image", node=replace(layer.node, inputs=inputs, outputs=[result]), by_rows=True
    )
    kernel = _kernel(image, instruction_set)
    function = _function(image, kernel.body, bool(kernel.scratch_bytes))
    pointers = [f"{name} + image * {x.size}" for name, x in _pointers(image).items()]
    arguments = [*pointers, *["scratch"] * bool(kernel.scratch_bytes), "0", str(result.shape[1])]
    body = render("kernels/images.c", count=layer.result.shape[0], function=function.name, arguments=arguments)
    return Kernel(body, (*kernel.definitions, function), kernel.scratch_bytes)


def _scaled_pool(layer: Layer, op: ScaledPool, instruction_set: InstructionSet) -> Kernel:
    halves = [replace(layer, name=f"{layer.name}_{node.op.name}", node=node) for node in op.halves(layer.node)]
    kernels = [_kernel(half, instruction_set) for half in halves]
    scratch_bytes, rows, x = max(kernel.scratch_bytes for kernel in kernels), op.window.rows, layer.operands[0]
    pool, scale = (_function(half, k.body, bool(scratch_bytes)) for half, k in zip(halves, kernels, strict=True))
    body = render(
        "kernels/scaled_pool.c",
        pool=pool.name,
        scale=scale.name,
        start=lambda row: affine([(row, rows.stride)], -rows.before),
        height=x.shape[1],
        x_row=x.size // x.shape[1],
        y_row=layer.result.size // layer.result.shape[1],
        y_type=element_type(layer.result.format),
        scratch="scratch, " * bool(scratch_bytes),
    )
    return Kernel(body, (*kernels[0].definitions, pool, *kernels[1].definitions, scale), scratch_bytes)


def _pointers(layer: Layer) -> dict[str, Tensor]:
    return {**{f"x{index}": x for index, x in enumerate(layer.operands) if x.value is None}, "y": layer.result}


def _function(layer: Layer, body: str, has_scratch: bool) -> Code:
    types = {name: f"{'const ' * (name != 'y')}{element_type(x.format)} *" for name, x in _pointers(layer).items()}
    types |= {"scratch": "int16_t *"} if has_scratch else {}
    types |= {"first": "int ", "last": "int "} if layer.by_rows else {}
    unused = [name for name in types if name not in identifiers(body)]
    return Code(layer.name, render("kernels/layer.c", name=layer.name, types=types, unused=unused, body=body))
