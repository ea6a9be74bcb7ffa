"""Gives each operator of a file to its conversion. A quantized tensor becomes a real one with a clip."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgegen.errors import EdgegenError, printable, quoted
from edgegen.frontend.builder import Unsupported
from edgegen.frontend.limits import MAX_NESTING, MAX_NODES
from edgegen.frontend.refusal import REPLACE_IT, not_finite_reason
from edgegen.frontend.tflite.file import FileOperator, FileTensor, Subgraph
from edgegen.frontend.tflite.inference import Tracer
from edgegen.frontend.writer import Operand, Writer, onnx_type
from edgegen.graph import Array, Shape

# By the schema's number for the activation
_FUSED_CLIPS: dict[int, tuple[float, ...]] = {1: (0.0,), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
FUSED_TANH = 4

RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")

# Gives the result, or a list of all results, or None if the operator has none.
Convert = Callable[[Tracer, "Op"], Operand | list[Any] | None]


@dataclass(frozen=True)
class Conversion:
    convert: Convert
    limits: str
    keeps_range: bool  # its results lie within the range of its operands
    takes_complex: bool  # it knows of the axis that a complex tensor gains


CONVERSIONS: dict[str, Conversion] = {}


def converts(
    *kinds: str, limits: str = "", keeps_range: bool = False, takes_complex: bool = False
) -> Callable[[Convert], Convert]:
    """A builtin operator's kind is in capitals, and a custom one's is its own name."""

    def register(convert: Convert) -> Convert:
        CONVERSIONS.update(dict.fromkeys(kinds, Conversion(convert, limits, keeps_range, takes_complex)))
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
    unrolled: dict[str, int] = field(default_factory=dict)  # the trips of each loop that could not stay one
    clips: bool = True  # each quantized result to its range
    converted: int = 0  # operators, of which one counts again at each call of its subgraph


@dataclass
class Invocation:
    """One call of a subgraph, and the values that its tensors have in it."""

    context: Context
    w: Tracer
    graph: Subgraph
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

    def computed(self, tensors: Iterable[FileTensor]) -> list[Operand]:
        """Writes only the operators that these tensors need, beyond those that have their `values` already."""
        tensors = list(tensors)
        needed = self.graph.leading_to(tensors, known=self.values) - self.values.keys()
        for operator in self.graph.operators:
            if not needed.isdisjoint(operator.outputs) or not operator.outputs:  # one with none assigns a variable
                write(Op(operator, self))
        return [self.value(tensor) for tensor in tensors]


@dataclass(frozen=True)
class Op:
    """An operator as its conversion sees it."""

    file: FileOperator
    call: Invocation

    def __getitem__(self, index: int) -> Operand:
        return self.call.value(self.tensor(index))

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

    def shape(self, index: int) -> Shape:
        """The true one, whatever the file declares."""
        return self.call.w.shape(self[index])

    def indices(self, index: int) -> Operand:
        """An operand as the int64 that ONNX wants."""
        x = self[index]
        return x.astype(np.int64) if isinstance(x, np.ndarray) else self.call.w("Cast", x, to=onnx_type(np.int64))

    def with_inputs(self, indices: Sequence[int]) -> Op:
        return Op(replace(self.file, inputs=[self.file.inputs[index] for index in indices]), self.call)

    def is_read(self, result: int) -> bool:
        tensor, graph = self.file.outputs[result], self.call.graph
        return bool(graph.readers[tensor]) or tensor in graph.outputs

    def activated(self, w: Writer, x: str) -> str:
        if (function := self.option("FusedActivationFunction")) in _FUSED_CLIPS:
            return w("Clip", x, *_FUSED_CLIPS[function])
        if function not in (0, FUSED_TANH):
            raise Unsupported("its fused activation is not supported")
        return w("Tanh", x) if function else x

    def subgraph(self, option: str) -> Subgraph:
        return dict(enumerate(self.call.context.subgraphs))[self.option(option)]

    def enter(
        self, w: Tracer, graph: Subgraph, values: dict[FileTensor, Operand], *, is_conditional: bool
    ) -> Invocation:
        if self.call.depth == MAX_NESTING:
            raise EdgegenError(f"The model's subgraphs are recursive, or nested more than {MAX_NESTING} deep.")
        return Invocation(
            self.call.context, w, graph, values, self.call.depth + 1, is_conditional or self.call.is_conditional
        )

    def inline(self, w: Tracer, option: str, operands: Sequence[Operand], *, is_conditional: bool) -> list[Operand]:
        """Writes the whole subgraph that `option` names."""
        graph = self.subgraph(option)
        call = self.enter(w, graph, dict(zip(graph.inputs, operands, strict=True)), is_conditional=is_conditional)
        for operator in graph.operators:
            write(Op(operator, call))
        return [call.value(tensor) for tensor in graph.outputs]

    def variable(self, index: int) -> Variable:
        if self.call.is_conditional:
            raise Unsupported("a variable within a loop or a branch is not supported")
        tensor = self.tensor(index)
        key = tensor if tensor.is_variable else self.call.handles[tensor]
        return self.call.context.variables.setdefault(key, Variable(key if isinstance(key, str) else tensor.name))

    def read(self, w: Tracer, index: int, shape: Shape) -> Operand:
        """The present value of the variable that an input stands for."""
        if (variable := self.variable(index)).now is None:
            variable.shape, variable.before = shape, w.names.fresh(variable.name or "state")
            w.variable(variable.before, shape)
            variable.now = variable.before if variable.start is None else w("Add", variable.before, variable.start)
        return variable.now


def clipped(w: Writer, x: Operand, tensor: FileTensor) -> Operand:
    """`x` within the range of `tensor`, if that is quantized."""
    return w("Clip", x, *tensor.grid.real_range) if tensor.grid else x


def write(op: Op) -> None:
    """Writes the operator's nodes and notes its results. If those are all constant, no node stays."""
    file, call, w = op.file, op.call, op.call.w
    call.context.converted += 1
    if call.context.converted > MAX_NODES:
        raise EdgegenError(f"The model calls over {MAX_NODES:,} operators, which is the limit. Export a smaller one.")
    if file.kind not in CONVERSIONS or file.is_custom == file.kind.isupper():
        what = "custom operator" if file.is_custom else "operator"
        raise Unsupported(f"the {what} {quoted(file.kind)} is not supported. {REPLACE_IT}")
    conversion, position = CONVERSIONS[file.kind], w.position
    w.stem = file.outputs[0].name if file.outputs else w.stem
    by_parts = not conversion.takes_complex and any(x and x.is_complex for x in [*file.inputs, *file.outputs])
    try:
        if (converted := _by_parts(conversion, op) if by_parts else conversion.convert(w, op)) is None:
            return
        for tensor, value in zip(file.outputs, _listed(converted), strict=True):
            if value is not None:  # a loop leaves out what nothing reads
                _note(conversion, op, tensor, value)
    except (ValueError, LookupError, TypeError, ArithmeticError, RuntimeError) as error:
        raise Unsupported(f"its inputs and options do not fit together ({printable(str(error))})") from error
    if not file.has_subgraphs and all(isinstance(call.values.get(x), np.ndarray) for x in file.outputs):
        w.take_back(position)


def _note(conversion: Conversion, op: Op, tensor: FileTensor, value: Operand) -> None:
    """Gives a result its range and its name."""
    call, w = op.call, op.call.w
    is_within_range = not call.context.clips or (conversion.keeps_range and _holds_operands(tensor, op.file))
    value = w.folded(value if is_within_range else clipped(w, value, tensor))
    call.values[tensor] = (
        w.copy(value, call.names[tensor]) if tensor in call.names and isinstance(value, str) else value
    )


def _listed(converted: Any) -> list[Any]:
    return converted if isinstance(converted, list) else [converted]


def parts(w: Writer, x: Operand) -> list[str]:
    """The real and the imaginary part of a complex tensor."""
    return [w("Gather", x, np.array(part), axis=-1) for part in (0, 1)]


def joined(w: Writer, real: Operand, imaginary: Operand) -> str:
    return w("Concat", *(w("Unsqueeze", x, [-1]) for x in (real, imaginary)), axis=-1)


def _by_parts(conversion: Conversion, op: Op) -> list[str]:
    """An operator that only moves or adds complex values does the same to both of their parts."""
    if not (conversion.keeps_range or op.file.kind in ("ADD", "SUB")):
        raise Unsupported(f"it cannot take complex numbers. {REPLACE_IT}")
    w, tensors = op.call.w, [x for x in op.file.inputs if x and x.is_complex]

    def on_part(part: int) -> list[Operand]:
        values = op.call.values | {x: parts(w, op.call.value(x))[part] for x in tensors}
        return _listed(conversion.convert(w, Op(op.file, replace(op.call, values=values))))

    if op.file.kind not in RESHAPES:
        return [joined(w, *pair) for pair in zip(on_part(0), on_part(1), strict=True)]
    with w.on_trial():
        shape = w.shape(on_part(0)[0])
    return [w("Reshape", op[0], [*shape, 2])]


def _holds_operands(result: FileTensor, operator: FileOperator) -> bool:
    """Whether its grid is that of every operand that holds real values."""
    reals = [x for x in operator.inputs if x and x.is_numeric and x.dtype.kind == "f"]
    return all(tensor.grid == result.grid for tensor in reals)
