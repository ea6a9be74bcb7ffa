"""Walks a file's operators, and gives each to its conversion. A quantized tensor becomes a real one with a clip."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import helper

from edgegen.errors import EdgegenError, printable, quoted
from edgegen.frontend.builder import Unsupported
from edgegen.frontend.limits import MAX_NESTING, MAX_NODES
from edgegen.frontend.refusal import REFUSED_DOMAIN, REPLACE_IT, not_finite_reason
from edgegen.frontend.source import Source
from edgegen.frontend.tflite.file import DamagedFile, FileOperator, FileTensor, Subgraph
from edgegen.frontend.writer import Names, Operand, Writer, declared
from edgegen.graph import Array, Grid, Shape

OPSET, IR_VERSION = 20, 9
# By the schema's number for the activation
_FUSED_CLIPS: dict[int, tuple[float, ...]] = {1: (0.0,), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
FUSED_TANH = 4

Convert = Callable[[Writer, "Op"], Operand | list[str] | None]


@dataclass(frozen=True)
class Conversion:
    convert: Convert
    limits: str
    keeps_range: bool  # its results lie within the range of its operands


CONVERSIONS: dict[str, Conversion] = {}


def converts(*kinds: str, limits: str = "", keeps_range: bool = False) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        CONVERSIONS.update(dict.fromkeys(kinds, Conversion(convert, limits, keeps_range)))
        return convert

    return register


@dataclass
class Variable:
    """What the model keeps from one call to the next. Our state starts at zero, so it holds the change from `start`."""

    name: str
    shape: Shape = ()
    start: Array | None = None
    before: str | None = None  # the graph's input, once it has been read
    now: Operand | None = None


@dataclass
class Context:
    """What all subgraphs of one file share."""

    subgraphs: list[Subgraph]
    variables: dict[FileTensor | str, Variable] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)  # of the operators, by label
    converted: int = 0  # operators, of which one counts again at each call of its subgraph


@dataclass
class Scope:
    """One call of a subgraph."""

    context: Context
    values: dict[FileTensor, Operand]
    depth: int = 0
    is_conditional: bool = False  # within a loop or a branch
    names: dict[FileTensor, str] = field(default_factory=dict)  # that results must have
    handles: dict[FileTensor, str] = field(default_factory=dict)  # the resource variable that each stands for

    def value(self, tensor: FileTensor) -> Operand:
        if tensor in self.values:
            return self.values[tensor]
        if tensor.value is None:
            raise Unsupported(f"it reads {quoted(tensor.name)}, which holds no numbers or which nothing defines")
        if np.isnan(tensor.value).any():
            raise Unsupported(not_finite_reason([tensor.name]))
        return tensor.value


@dataclass(frozen=True)
class Op:
    """An operator as its conversion sees it."""

    file: FileOperator
    scope: Scope

    def __getitem__(self, index: int) -> Operand:
        return self.scope.value(self.tensor(index))

    @property
    def operands(self) -> list[Operand]:
        return [self[index] for index in range(len(self.file.inputs))]

    def has(self, index: int) -> bool:
        return index < len(self.file.inputs) and self.file.inputs[index] is not None

    def tensor(self, index: int) -> FileTensor:
        if (tensor := self.file.inputs[index]) is None:
            raise Unsupported(f"it lacks its input {index}, so the model is not valid")
        return tensor

    def constant(self, index: int, what: str) -> Array:
        if not isinstance(value := self[index], np.ndarray):
            raise Unsupported(f"its {what} must be constant")
        return value

    def option(self, name: str, default: Any = 0) -> Any:
        return self.file.options.get(name, default)

    def shaped(self, w: Writer, index: int) -> tuple[str, Shape]:
        """An operand and its declared shape. If that is not its true one, the model is refused at this reshape."""
        shape = self.tensor(index).shape
        return w("Reshape", self[index], shape), shape

    def activated(self, w: Writer, x: str) -> str:
        if (function := self.option("FusedActivationFunction")) in _FUSED_CLIPS:
            return w("Clip", x, *_FUSED_CLIPS[function])
        if function not in (0, FUSED_TANH):
            raise Unsupported("its fused activation is not supported")
        return w("Tanh", x) if function else x

    def call(self, w: Writer, option: str, operands: Sequence[Operand], *, is_conditional: bool) -> list[Operand]:
        """Writes the subgraph that `option` names."""
        if self.scope.depth == MAX_NESTING:
            raise EdgegenError(f"The model's subgraphs are recursive, or nested more than {MAX_NESTING} deep.")
        graph = dict(enumerate(self.scope.context.subgraphs))[self.option(option)]
        scope = Scope(self.scope.context, dict(zip(graph.inputs, operands, strict=True)), self.scope.depth + 1)
        scope.is_conditional = is_conditional or self.scope.is_conditional
        for operator in graph.operators:
            _write(w, Op(operator, scope))
        return [scope.value(tensor) for tensor in graph.outputs]

    def variable(self, index: int) -> Variable:
        if self.scope.is_conditional:
            raise Unsupported("a variable within a loop or a branch is not supported")
        tensor = self.tensor(index)
        key = tensor if tensor.is_variable else self.scope.handles[tensor]
        return self.scope.context.variables.setdefault(key, Variable(key if isinstance(key, str) else tensor.name))

    def read(self, w: Writer, index: int, shape: Shape) -> Operand:
        """The present value of the variable that an input stands for."""
        if (variable := self.variable(index)).now is None:
            variable.shape, variable.before = shape, w.names.fresh(variable.name or "state")
            variable.now = variable.before if variable.start is None else w("Add", variable.before, variable.start)
        return variable.now


def clipped(w: Writer, x: Operand, tensor: FileTensor) -> Operand:
    """`x` within the range of `tensor`, if that is quantized."""
    return w("Clip", x, *tensor.grid.real_range) if tensor.grid else x


def convert(subgraphs: list[Subgraph]) -> Source:
    graph, w = subgraphs[0], Writer(Names())
    if not graph.outputs or len(set(graph.inputs)) < len(graph.inputs):
        raise DamagedFile
    computed = [tensor for operator in graph.operators for tensor in operator.outputs]
    names = {x: w.names.fresh(x.name) for x in dict.fromkeys([*graph.inputs, *graph.outputs, *computed])}
    scope = Scope(Context(subgraphs), {}, names=names)
    for tensor in graph.inputs:
        if tensor.has_free_size or not tensor.is_numeric:
            raise EdgegenError(f"The input {quoted(tensor.name)} must be numbers of a fixed shape. Convert it so.")
        w.label = w.stem = names[tensor]
        scope.values[tensor] = clipped(w, names[tensor], tensor)
    for operator in graph.operators:
        _write_or_refuse(w, Op(operator, scope))
    if any(tensor not in scope.values for tensor in graph.outputs):
        raise DamagedFile
    for tensor in graph.outputs:
        if isinstance(constant := scope.values[tensor], np.ndarray):
            scope.values[tensor] = w.copy(constant, names[tensor])
    inputs = [declared(names[tensor], tensor.dtype, tensor.shape) for tensor in graph.inputs]
    outputs, state = [declared(names[tensor], tensor.dtype) for tensor in dict.fromkeys(graph.outputs)], []
    for variable in scope.context.variables.values():
        if variable.before and variable.now is not None:
            w.label = w.stem = variable.before
            change = variable.now if variable.start is None else w("Sub", variable.now, variable.start)
            after = w.copy(change, w.names.fresh(f"{variable.before}_next"))
            inputs.append(declared(variable.before, shape=variable.shape))
            outputs.append(declared(after))
            state.append(f"{after}={variable.before}")
    proto = helper.make_model(
        w.graph(inputs, outputs), opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    )
    grids = {names[tensor]: grid for tensor in graph.inputs if (grid := tensor.grid or _first_grid(graph, tensor))}
    tensors = [tensor for each in subgraphs for tensor in each.tensors]
    return Source(
        proto,
        state=tuple(state),
        grids={names[tensor]: tensor.grid for tensor in graph.inputs if tensor.grid},
        ranges={name: grid.real_range for name, grid in grids.items()},
        operators=scope.context.kinds,
        states_ranges=len(grids) == len(graph.inputs) and _is_quantized_throughout(graph),
        has_byte_weights=any(x.stored is not None and x.scale is not None and x.stored.itemsize == 1 for x in tensors),
    )


def _first_grid(graph: Subgraph, tensor: FileTensor) -> Grid | None:
    """Of a float input that is only read to be quantized."""
    readers = [operator for operator in graph.operators if tensor in operator.inputs]
    is_quantized = [(operator.kind, len(operator.outputs)) for operator in readers] == [("QUANTIZE", 1)]
    return readers[0].outputs[0].grid if is_quantized else None


def _is_quantized_throughout(graph: Subgraph) -> bool:
    results = (x for operator in graph.operators if operator.kind != "DEQUANTIZE" for x in operator.outputs)
    return not any(tensor.type.startswith("float") for tensor in results)


def _write_or_refuse(w: Writer, op: Op) -> None:
    """A node that stands for a refusal lets the importer list all problems, and say where to cut."""
    w.label = f"#{op.file.number} {op.file.kind}"
    op.scope.context.kinds[w.label] = op.file.kind
    try:
        _write(w, op)
    except Unsupported as problem:
        operands = [x for tensor in op.file.inputs if tensor and isinstance(x := op.scope.values.get(tensor), str)]
        results = [op.scope.names[tensor] for tensor in op.file.outputs]
        if not results:  # it would be left out as unused
            raise EdgegenError(f"The operator {quoted(w.label)} cannot be compiled: {problem}.") from problem
        w.nodes.append(helper.make_node(op.file.kind, operands, results, w.label, str(problem), REFUSED_DOMAIN))
        op.scope.values.update(zip(op.file.outputs, results, strict=True))
        for tensor in op.file.inputs:
            if tensor and tensor.is_variable:
                op.scope.context.variables.pop(tensor, None)


def _write(w: Writer, op: Op) -> None:
    file, scope = op.file, op.scope
    scope.context.converted += 1
    if scope.context.converted > MAX_NODES:
        raise EdgegenError(f"The model calls over {MAX_NODES:,} operators, which is the limit. Export a smaller one.")
    if file.is_custom or file.kind not in CONVERSIONS:
        what = "custom operator" if file.is_custom else "operator"
        raise Unsupported(f"the {what} {quoted(file.kind)} is not supported. {REPLACE_IT}")
    conversion = CONVERSIONS[file.kind]
    w.stem = file.outputs[0].name if file.outputs else w.stem
    try:
        if (converted := conversion.convert(w, op)) is None:
            return
        results = list(zip(file.outputs, converted if isinstance(converted, list) else [converted], strict=True))
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise Unsupported(f"its inputs and options do not fit together ({printable(str(error))})") from error
    for tensor, value in results:
        if not (conversion.keeps_range and _holds_operands(tensor, file)):
            value = clipped(w, value, tensor)
        is_named = tensor in scope.names and not isinstance(value, np.ndarray)
        scope.values[tensor] = w.copy(value, scope.names[tensor]) if is_named else value


def _holds_operands(result: FileTensor, operator: FileOperator) -> bool:
    """Whether its grid is that of every operand that holds real values."""
    reals = [x for x in operator.inputs if x and x.is_numeric and x.dtype.kind == "f"]
    return all(tensor.grid == result.grid for tensor in reals)
