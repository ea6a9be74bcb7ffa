"""Arithmetic, activations, reductions and changes of type."""

from functools import partial, reduce

import numpy as np

from edgegen.frontend.tflite.conversion import Op, converts
from edgegen.frontend.writer import Operand, Writer, onnx_type

# Operators that take the same operands as an ONNX one, and mean the same.
_ALIKE = {
    "ABS": "Abs",
    "ADD": "Add",
    "ADD_N": "Sum",
    "CEIL": "Ceil",
    "COS": "Cos",
    "DIV": "Div",
    "ELU": "Elu",
    "EQUAL": "Equal",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "LOG": "Log",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "LOGISTIC": "Sigmoid",
    "LOG_SOFTMAX": "LogSoftmax",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "MUL": "Mul",
    "NEG": "Neg",
    "POW": "Pow",
    "PRELU": "PRelu",
    "RELU": "Relu",
    "ROUND": "Round",
    "SELECT_V2": "Where",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "SUB": "Sub",
    "TANH": "Tanh",
}
_CLIPS = {"RELU6": (0.0, 6.0), "RELU_0_TO_1": (0.0, 1.0), "RELU_N1_TO_1": (-1.0, 1.0)}
_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}
L2_FLOOR = 1e-6  # TensorFlow Lite's least norm


@converts(*_ALIKE)
def alike(w: Writer, op: Op) -> str:
    return op.activated(w, w(_ALIKE[op.file.kind], *op.operands))


@converts(*_CLIPS)
def clip(w: Writer, op: Op) -> str:
    return w("Clip", op[0], *_CLIPS[op.file.kind])


@converts("QUANTIZE", "DEQUANTIZE", keeps_range=True)
def requantize(w: Writer, op: Op) -> Operand:
    """The real values stay what they are."""
    return op[0]


@converts("CAST", limits="tensors that are not quantized")
def cast(w: Writer, op: Op) -> str:
    if op.tensor(0).scale is not None or op.file.outputs[0].scale is not None or not op.file.outputs[0].is_numeric:
        raise ValueError("one side is quantized, or holds no real numbers")
    return w("Cast", op[0], to=onnx_type(op.file.outputs[0].dtype))


@converts("LEAKY_RELU")
def leaky_relu(w: Writer, op: Op) -> str:
    return w("LeakyRelu", op[0], alpha=float(op.option("Alpha")))


@converts("GELU")
def gelu(w: Writer, op: Op) -> str:
    return w("Gelu", op[0], approximate="tanh" if op.option("Approximate") else "none")


@converts("SOFTMAX")
def softmax(w: Writer, op: Op) -> str:
    beta = float(op.option("Beta"))
    return w("Softmax", op[0] if beta == 1 else w("Mul", op[0], beta))


@converts("RSQRT")
def rsqrt(w: Writer, op: Op) -> str:
    return w("Reciprocal", w("Sqrt", op[0]))


@converts("SQUARE", "SQUARED_DIFFERENCE")
def square(w: Writer, op: Op) -> str:
    x = reduce(partial(w, "Sub"), op.operands)
    if grid := op.file.outputs[0].grid:  # which gives the difference a range too
        root = grid.real_range[1] ** 0.5
        x = w("Clip", x, -root, root)
    return w("Mul", x, x)


@converts("NOT_EQUAL")
def not_equal(w: Writer, op: Op) -> str:
    return w("Not", w("Equal", op[0], op[1]))


@converts("FLOOR_DIV", "FLOOR_MOD")
def floor_division(w: Writer, op: Op) -> str:
    x, y = op[0], op[1]
    if op.tensor(0).dtype.kind == "f":
        quotient = w("Floor", w("Div", x, y))
        return quotient if op.file.kind == "FLOOR_DIV" else w("Sub", x, w("Mul", quotient, y))
    remainder = w("Mod", x, y)
    return w("Div", w("Sub", x, remainder), y) if op.file.kind == "FLOOR_DIV" else remainder


@converts("SELECT")
def select(w: Writer, op: Op) -> str:
    """A condition of one axis picks whole rows."""
    added = list(range(len(op.tensor(0).shape), len(op.tensor(1).shape)))
    return w("Where", w("Unsqueeze", op[0], added) if added else op[0], op[1], op[2])


@converts(*_REDUCTIONS, limits="constant axes")
def reduction(w: Writer, op: Op) -> Operand:
    axes = sorted({axis % len(op.tensor(0).shape) for axis in op.constant(1, "axes").ravel().tolist()})
    return w(_REDUCTIONS[op.file.kind], op[0], axes, keepdims=int(op.option("KeepDims"))) if axes else op[0]


@converts("ARG_MAX", "ARG_MIN", limits="constant axes")
def arg_extreme(w: Writer, op: Op) -> str:
    op_type = "ArgMax" if op.file.kind == "ARG_MAX" else "ArgMin"
    index = w(op_type, op[0], axis=op.constant(1, "axis").item(), keepdims=0)
    return w("Cast", index, to=onnx_type(op.file.outputs[0].dtype))


@converts("CUMSUM", limits="constant axes")
def cumulative_sum(w: Writer, op: Op) -> str:
    return w("CumSum", op[0], op[1], exclusive=int(op.option("Exclusive")), reverse=int(op.option("Reverse")))


@converts("L2_NORMALIZATION")
def l2_normalization(w: Writer, op: Op) -> str:
    norm = w("Sqrt", w("ReduceSumSquare", op[0], [-1]))
    return op.activated(w, w("Div", op[0], w("Max", norm, L2_FLOOR)))


@converts("ZEROS_LIKE")
def zeros_like(w: Writer, op: Op) -> str:
    return w("Expand", np.zeros((), op.tensor(0).dtype), w("Shape", op[0]))
