"""Arithmetic, activations, reductions and changes of type."""

from functools import partial, reduce

import numpy as np

from edgegen.frontend.tflite.conversion import Op, converts, joined, parts
from edgegen.frontend.tflite.inference import Tracer
from edgegen.frontend.writer import Operand, onnx_type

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
    "STABLEHLO_ADD": "Add",
    "STABLEHLO_MAXIMUM": "Max",
    "STABLEHLO_MINIMUM": "Min",
    "STABLEHLO_MULTIPLY": "Mul",
}
# TensorFlow's own operators, which the converter keeps where TensorFlow Lite has none
_FLEX = (
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Cosh",
    "Erf",
    "Selu",
    "Sinh",
    "Softplus",
    "Softsign",
    "Tan",
)
_ALIKE |= {f"Flex{name}": name for name in _FLEX}
_CLIPS = {"RELU6": (0.0, 6.0), "RELU_0_TO_1": (0.0, 1.0), "RELU_N1_TO_1": (-1.0, 1.0)}
_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_ALL": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}
L2_FLOOR = 1e-6  # TensorFlow Lite's least norm
LEAST_SIDE = 1e-30  # so that the angle of zero is zero


@converts(*_ALIKE)
def alike(w: Tracer, op: Op) -> str:
    return op.activated(w, w(_ALIKE[op.file.kind], *op.operands))


@converts("MUL", takes_complex=True)
def multiply(w: Tracer, op: Op) -> str:
    if not op.tensor(0).is_complex:
        return op.activated(w, w("Mul", op[0], op[1]))
    (a, b), (c, d) = (parts(w, x) for x in op.operands)
    return joined(w, w("Sub", w("Mul", a, c), w("Mul", b, d)), w("Add", w("Mul", a, d), w("Mul", b, c)))


@converts(*_CLIPS)
def clip(w: Tracer, op: Op) -> str:
    return w("Clip", op[0], *_CLIPS[op.file.kind])


@converts("DENSIFY", "DEQUANTIZE", "QUANTIZE", keeps_range=True)
def requantize(w: Tracer, op: Op) -> Operand:
    """The real values stay what they are."""
    return op[0]


@converts("FAKE_QUANT")
def fake_quantize(w: Tracer, op: Op) -> str:
    """The range is moved by less than a step, so that zero lies on one."""
    steps = (1 << op.option("NumBits")) - 1 - op.option("NarrowRange")
    step = (op.option("Max") - op.option("Min")) / steps
    low = -float(np.clip(np.floor(0.5 - op.option("Min") / step), 0, steps))
    return w("Mul", w("Clip", w("Round", w("Div", op[0], step)), low, low + steps), step)


@converts("CAST", limits="tensors that are not quantized", takes_complex=True)
def cast(w: Tracer, op: Op) -> Operand:
    source, target = op.tensor(0), op.file.outputs[0]
    if source.scale is not None or target.scale is not None or not (target.is_numeric or target.is_complex):
        raise ValueError("one side is quantized, or holds no numbers")
    if source.is_complex and target.is_complex:
        return op[0]
    x = w("Cast", parts(w, op[0])[0] if source.is_complex else op[0], to=onnx_type(target.dtype))
    return joined(w, x, w("Expand", 0.0, op.shape(0))) if target.is_complex else x


@converts("ATAN2")
def angle(w: Tracer, op: Op) -> str:
    """The smaller side is divided by the larger, so that the quotient stays within 1."""
    y, x = op[0], op[1]
    height, width = w("Abs", y), w("Abs", x)
    turn = w("Atan", w("Div", w("Min", height, width), w("Max", height, width, LEAST_SIDE)))
    turn = w("Where", w("Greater", height, width), w("Sub", np.pi / 2, turn), turn)
    turn = w("Where", w("Less", x, 0.0), w("Sub", np.pi, turn), turn)
    return w("Where", w("Less", y, 0.0), w("Neg", turn), turn)


@converts("BUCKETIZE")
def bucketize(w: Tracer, op: Op) -> str:
    x = w("Unsqueeze", w("Cast", op[0], to=onnx_type(np.float32)), [-1])
    passed = w("Cast", w("GreaterOrEqual", x, np.array(op.option("Boundaries"), np.float32)), to=onnx_type(np.int32))
    return w("ReduceSum", passed, [-1], keepdims=0)


@converts("RIGHT_SHIFT", limits="a constant shift")
def right_shift(w: Tracer, op: Op) -> str:
    divisor = np.asarray(1 << op.constant(1, "shift"))
    return w("Div", w("Sub", op[0], w("Mod", op[0], divisor)), divisor)


@converts("LEAKY_RELU")
def leaky_relu(w: Tracer, op: Op) -> str:
    return w("LeakyRelu", op[0], alpha=float(op.option("Alpha")))


@converts("GELU")
def gelu(w: Tracer, op: Op) -> str:
    return w("Gelu", op[0], approximate="tanh" if op.option("Approximate") else "none")


@converts("SOFTMAX")
def softmax(w: Tracer, op: Op) -> str:
    beta = float(op.option("Beta"))
    return w("Softmax", op[0] if beta == 1 else w("Mul", op[0], beta))


@converts("RSQRT")
def rsqrt(w: Tracer, op: Op) -> str:
    return w("Reciprocal", w("Sqrt", op[0]))


@converts("SQUARE", "SQUARED_DIFFERENCE")
def square(w: Tracer, op: Op) -> str:
    x = reduce(partial(w, "Sub"), op.operands)
    if grid := op.file.outputs[0].grid:  # which gives the difference a range too
        root = grid.real_range[1] ** 0.5
        x = w("Clip", x, -root, root)
    return w("Mul", x, x)


@converts("NOT_EQUAL")
def not_equal(w: Tracer, op: Op) -> str:
    return w("Not", w("Equal", op[0], op[1]))


@converts("FLOOR_DIV", "FLOOR_MOD")
def floor_division(w: Tracer, op: Op) -> str:
    x, y = op[0], op[1]
    if op.tensor(0).dtype.kind == "f":
        quotient = w("Floor", w("Div", x, y))
        return quotient if op.file.kind == "FLOOR_DIV" else w("Sub", x, w("Mul", quotient, y))
    remainder = w("Mod", x, y)
    return w("Div", w("Sub", x, remainder), y) if op.file.kind == "FLOOR_DIV" else remainder


@converts("SELECT")
def select(w: Tracer, op: Op) -> str:
    """A condition of one axis picks whole rows."""
    added = list(range(len(op.shape(0)), len(op.shape(1))))
    return w("Where", w("Unsqueeze", op[0], added) if added else op[0], op[1], op[2])


@converts(*_REDUCTIONS, limits="constant axes")
def reduction(w: Tracer, op: Op) -> Operand:
    """Truth values are reduced as the numbers 0 and 1."""
    if not (axes := sorted({axis % len(op.shape(0)) for axis in op.constant(1, "axes").ravel().tolist()})):
        return op[0]
    is_truth = op.tensor(0).dtype.kind == "b"
    x = w("Cast", op[0], to=onnx_type(np.int32)) if is_truth else op[0]
    y = w(_REDUCTIONS[op.file.kind], x, axes, keepdims=int(op.option("KeepDims")))
    return w("Cast", y, to=onnx_type(bool)) if is_truth else y


@converts("ARG_MAX", "ARG_MIN", limits="constant axes")
def arg_extreme(w: Tracer, op: Op) -> str:
    op_type = "ArgMax" if op.file.kind == "ARG_MAX" else "ArgMin"
    index = w(op_type, op[0], axis=op.constant(1, "axis").item(), keepdims=0)
    return w("Cast", index, to=onnx_type(op.file.outputs[0].dtype))


@converts("CUMSUM", limits="constant axes")
def cumulative_sum(w: Tracer, op: Op) -> str:
    return w("CumSum", op[0], op[1], exclusive=int(op.option("Exclusive")), reverse=int(op.option("Reverse")))


@converts("L2_NORMALIZATION")
def l2_normalization(w: Tracer, op: Op) -> str:
    norm = w("Sqrt", w("ReduceSumSquare", op[0], [-1]))
    return op.activated(w, w("Div", op[0], w("Max", norm, L2_FLOOR)))


@converts("ZEROS_LIKE")
def zeros_like(w: Tracer, op: Op) -> str:
    return w("Expand", np.zeros((), op.tensor(0).dtype), op.shape(0))
