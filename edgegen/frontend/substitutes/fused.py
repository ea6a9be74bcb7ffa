"""What onnxruntime's optimizer makes of a layer and its neighbours, and other float operators that ONNX lacks."""

from collections.abc import Sequence

import numpy as np

from edgegen.errors import quoted
from edgegen.frontend.builder import Unsupported
from edgegen.frontend.substitutes.rewrite import Rewrite, substitutes
from edgegen.frontend.writer import Operand

WINDOW = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")  # attributes
# The names of each activation's parameters, in the order in which FusedConv lists them
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", "HardSwish"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
DEFAULT_EPSILON = 1e-12  # of the normalizations that are made for BERT


def _activated(r: Rewrite, x: str) -> str:
    kind, listed_parameters = r.attribute("activation", ""), r.attribute("activation_params", [])
    if kind == "Clip":
        return r("Clip", x, *listed_parameters)
    if kind and kind not in _ACTIVATIONS:
        raise Unsupported(
            f"its activation {quoted(kind)} is not supported. Compile the model as it was before optimization"
        )
    names = _ACTIVATIONS.get(kind, ())
    named = {name: r.attributes[f"activation_{name}"] for name in names if f"activation_{name}" in r.attributes}
    return r(kind, x, **dict(zip(names, listed_parameters, strict=False)) | named) if kind else x


@substitutes("FusedConv")
def fused_conv(r: Rewrite) -> str:
    return _activated(r, r.plus(r("Conv", r[0], r[1], r[2], **r.only("group", *WINDOW)), r[3]))


@substitutes("FusedGemm")
def fused_gemm(r: Rewrite) -> str:
    return _activated(r, r("Gemm", r[0], r[1], r[2], **r.only("alpha", "beta", "transA", "transB")))


@substitutes("FusedMatMul", "TransposeMatMul")
def fused_matmul(r: Rewrite) -> str:
    def factor(index: int, side: str) -> str:
        order = list(range(len(r.shape(index))))
        if r.attribute(f"transBatch{side}", 0):  # the rows lie in front of the batch
            order = [*order[1:-1], 0, order[-1]]
        if r.attribute(f"trans{side}", 0):
            order[-2:] = order[-2:][::-1]
        return r("Transpose", r[index], perm=order)

    return r("Mul", r("MatMul", factor(0, "A"), factor(1, "B")), r.attribute("alpha", 1.0))


@substitutes("Gelu", "BiasGelu", "FastGelu")
def gelu(r: Rewrite) -> str:
    return r("Gelu", r.plus(r[0], r[1]), approximate="tanh" if r.node.op_type == "FastGelu" else "none")


@substitutes("QuickGelu")
def quick_gelu(r: Rewrite) -> str:
    return r("Mul", r[0], r("Sigmoid", r("Mul", r[0], r.attribute("alpha", 1.702))))


@substitutes("LayerNormalization", domain="")
def layer_normalization(r: Rewrite) -> list[str]:
    """The optimizer writes it into files of any opset, and ONNX has it only from 17 on."""
    return r.several(3, "LayerNormalization", r[0], r[1], r[2], **r.only("axis", "epsilon"))


@substitutes("SimplifiedLayerNormalization", domain="")
def simplified_layer_normalization(r: Rewrite) -> str:
    return r("RMSNormalization", r[0], r[1], **r.only("axis", "epsilon"))


@substitutes("SkipLayerNormalization")
def skip_layer_normalization(r: Rewrite) -> list[str]:
    total, epsilon = r.plus(r[0], r.plus(r[1], r[4])), r.attribute("epsilon", DEFAULT_EPSILON)
    return [*r.several(3, "LayerNormalization", total, r[2], r[3], epsilon=epsilon), total]


@substitutes("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(r: Rewrite) -> list[str]:
    total = r.plus(r[0], r.plus(r[1], r[3]))
    return [r("RMSNormalization", total, r[2], epsilon=r.attribute("epsilon", DEFAULT_EPSILON)), "", "", total]


@substitutes("EmbedLayerNormalization")
def embed_layer_normalization(r: Rewrite) -> list[Operand]:
    return normalized_embeddings(r, [r[index] for index in range(2, 7)], r[8])


def normalized_embeddings(r: Rewrite, weights: Sequence[str], positions: str = "") -> list[Operand]:
    """The result, the number of tokens that the mask keeps, and the sum before it is normalized."""
    (of_words, of_positions, of_segments, scale, bias), (batch, length) = weights, r.shape(0)
    placed = r("Gather", of_positions, positions or np.arange(length))
    total = r.plus(r("Gather", of_words, r[0]), placed, r[1] and r("Gather", of_segments, r[1]))
    result = r("LayerNormalization", total, scale, bias, epsilon=r.attribute("epsilon", DEFAULT_EPSILON))
    return [result, r("ReduceSum", r[7], [1], keepdims=0) if r[7] else np.zeros(batch, np.int32), total]


@substitutes("CDist")
def distances(r: Rewrite) -> str:
    squares = r("ReduceSumSquare", r("Sub", r("Unsqueeze", r[0], [1]), r[1]), [2], keepdims=0)
    return {"sqeuclidean": squares, "euclidean": r("Sqrt", squares)}[r.attribute("metric", "sqeuclidean")]


@substitutes("DequantizeLinear", "GatherND", "QuantizeLinear", "Range", "Trilu")
def as_in_onnx(r: Rewrite) -> str:
    return r(r.node.op_type, *r.node.input, **r.attributes)


@substitutes("Erfc", domain="")
def erfc(r: Rewrite) -> str:
    """tf2onnx leaves this in Keras's GELU."""
    return r("Sub", 1.0, r("Erf", r[0]))


@substitutes("Conv", "ReorderInput", "ReorderOutput", domain="com.microsoft.nchwc")
@substitutes("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Upsample", domain="com.microsoft.nchwc")
def in_blocks_of_channels(r: Rewrite) -> str:
    """The size of a block depends on the processor, and the file does not record it. A guess would scramble weights."""
    raise Unsupported(
        "onnxruntime's ORT_ENABLE_ALL has laid the model out for the processor that saved it. "
        "Compile the original model, or save it with graph_optimization_level set to ORT_ENABLE_EXTENDED"
    )
