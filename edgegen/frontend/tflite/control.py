"""Loops, branches and resource variables."""

import numpy as np
import onnx

from edgegen.frontend.builder import Unsupported
from edgegen.frontend.tflite.conversion import Op, converts
from edgegen.frontend.writer import Operand, Writer, declared


@converts("WHILE", limits="a fixed count; no variable within")
def loop(w: Writer, op: Op) -> list[str]:
    def goes_on(writer: Writer, values: list[Operand]) -> str:
        (condition,) = op.call(writer, "CondSubgraphIndex", values, is_conditional=True)
        return writer("Reshape", condition, [])

    inner, dtypes = w.inner(), [np.dtype(bool), *(tensor.dtype for tensor in op.file.outputs)]
    trip, *names = (w.names.fresh(w.stem) for _ in range(len(dtypes) + 1))
    after = op.call(inner, "BodySubgraphIndex", names[1:], is_conditional=True)
    results = [inner("Identity", each) for each in [goes_on(inner, after), *after]]
    inputs = [declared(trip, np.int64, ()), declared(names[0], bool, ()), *map(declared, names[1:], dtypes[1:])]
    body = inner.graph(inputs, list(map(declared, results, dtypes)))
    return w.several(len(after), "Loop", "", goes_on(w, op.operands), *op.operands, body=body)


@converts("IF", limits="no variable within")
def branch(w: Writer, op: Op) -> list[str]:
    def written(option: str) -> onnx.GraphProto:
        inner = w.inner()
        results = zip(op.call(inner, option, op.operands[1:], is_conditional=True), op.file.outputs, strict=True)
        return inner.graph([], [declared(inner("Identity", value), tensor.dtype) for value, tensor in results])

    branches = {"then_branch": written("ThenSubgraphIndex"), "else_branch": written("ElseSubgraphIndex")}
    return w.several(len(op.file.outputs), "If", op[0], **branches)


_VARIABLES = "variables of real numbers, which start at constants"


@converts("CALL_ONCE", limits=_VARIABLES)
def initialize(w: Writer, op: Op) -> None:
    """What its subgraph assigns is what the variables hold after a reset."""
    if op.scope.context.variables:
        raise Unsupported("it comes after a variable has been used")
    op.call(w, "InitSubgraphIndex", [], is_conditional=False)
    for variable in op.scope.context.variables.values():
        if not isinstance(variable.now, np.ndarray):
            raise Unsupported("a variable must start at a constant")
        variable.start, variable.now = variable.now if variable.now.any() else None, None


@converts("VAR_HANDLE", limits=_VARIABLES)
def handle(w: Writer, op: Op) -> None:
    parts = (op.option(name) for name in ("Container", "SharedName"))
    op.scope.handles[op.file.outputs[0]] = b"/".join(filter(None, parts)).decode()


@converts("READ_VARIABLE", limits=_VARIABLES, keeps_range=True)
def read(w: Writer, op: Op) -> Operand:
    if op.file.outputs[0].dtype.kind != "f":
        raise Unsupported("a variable of plain integers is not supported")
    return op.read(w, 0, op.file.outputs[0].shape)


@converts("ASSIGN_VARIABLE", limits=_VARIABLES)
def assign(w: Writer, op: Op) -> None:
    op.variable(0).now = op[1]
