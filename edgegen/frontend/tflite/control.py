"""Branches, calls and resource variables."""

import numpy as np
import onnx

from edgegen.frontend.builder import Unsupported
from edgegen.frontend.tflite.conversion import Op, converts
from edgegen.frontend.tflite.inference import Tracer
from edgegen.frontend.writer import Operand, declared


@converts("STABLEHLO_COMPOSITE")
def composite(w: Tracer, op: Op) -> list[Operand]:
    """An operator of any name, with a subgraph that says what it does."""
    return op.inline(w, "DecompositionSubgraphIndex", op.operands, is_conditional=False)


@converts("IF", limits="no variable within")
def branch(w: Tracer, op: Op) -> list[Operand]:
    if isinstance(condition := op[0], np.ndarray):
        taken = "ThenSubgraphIndex" if condition.all() else "ElseSubgraphIndex"
        return op.inline(w, taken, op.operands[1:], is_conditional=False)

    def written(option: str) -> onnx.GraphProto:
        inner = w.inner()
        results = zip(op.inline(inner, option, op.operands[1:], is_conditional=True), op.file.outputs, strict=True)
        return inner.graph([], [declared(inner("Identity", value), tensor.dtype) for value, tensor in results])

    branches = {"then_branch": written("ThenSubgraphIndex"), "else_branch": written("ElseSubgraphIndex")}
    return list(w.several(len(op.file.outputs), "If", condition, **branches))


_VARIABLES = "variables of real numbers, which start at constants"


@converts("CALL_ONCE", limits=_VARIABLES)
def initialize(w: Tracer, op: Op) -> None:
    """What its subgraph assigns is what the variables hold after a reset."""
    if op.call.context.variables:
        raise Unsupported("it comes after a variable has been used")
    op.inline(w, "InitSubgraphIndex", [], is_conditional=False)
    for variable in op.call.context.variables.values():
        if not isinstance(variable.now, np.ndarray):
            raise Unsupported("a variable must start at a constant")
        variable.shape = variable.now.shape
        variable.start, variable.now = variable.now if variable.now.any() else None, None


@converts("VAR_HANDLE", limits=_VARIABLES)
def handle(w: Tracer, op: Op) -> None:
    parts = (op.option(name) for name in ("Container", "SharedName"))
    op.call.handles[op.file.outputs[0]] = b"/".join(filter(None, parts)).decode()


@converts("READ_VARIABLE", limits=_VARIABLES, keeps_range=True)
def read(w: Tracer, op: Op) -> Operand:
    if op.file.outputs[0].dtype.kind != "f":
        raise Unsupported("a variable of plain integers is not supported")
    return op.read(w, 0, op.variable(0).shape or op.file.outputs[0].shape)


@converts("ASSIGN_VARIABLE", limits=_VARIABLES)
def assign(w: Tracer, op: Op) -> None:
    op.variable(0).now = op[1]
