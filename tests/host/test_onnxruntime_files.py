"""Files that onnxruntime's optimizer and quantizers saved, and the operators of its own that they hold."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization
from support.checks import assert_bit_exact, assert_close, assert_same_meaning, compiled
from support.models import Net

from edgegen.errors import EdgegenError

CONTRIB = "com.microsoft"
LEVELS = onnxruntime.GraphOptimizationLevel
EIGHT_BIT_DB = 20  # onnxruntime rounds every activation to 8 bits, and edgegen does not


def cnn(net):
    x = net.Clip(net.conv(net.input(1, 3, 8, 8), 3, 8, (3, 3), pads=[1] * 4), 0.0, 6.0)
    x = net.LeakyRelu(net.Add(x, net.conv(x, 8, 8, (3, 3), group=8, pads=[1] * 4)), alpha=0.2)
    x = net.HardSigmoid(net.conv(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 8, 8), alpha=0.3)
    x = net.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    x = net.AveragePool(net.Concat(x, net.Mul(x, net.Sigmoid(x)), axis=1), kernel_shape=[4, 4], strides=[4, 4])
    return net.dense(net.Flatten(x), 64, 4)


def mlp(net):
    x = net.Tanh(net.dense(net.Elu(net.dense(net.input(1, 12), 12, 16), alpha=0.5), 16, 16))
    return net.Softmax(net.Add(net.MatMul(x, net.weights(16, 5)), net.weights(5)))


def transformer(net):
    def linear(x):
        return net.Add(net.MatMul(x, net.weights(16, 16)), net.weights(16))

    def normalized(x):
        return net.LayerNormalization(x, 1 + net.weights(16) / 4, net.weights(16))

    x = net.input(1, 6, 16)
    queries, keys, values = (net.Transpose(net.Reshape(linear(x), [1, 6, 2, 8]), perm=[0, 2, 1, 3]) for _ in range(3))
    scores = net.Div(net.MatMul(queries, net.Transpose(keys, perm=[0, 1, 3, 2])), 8**0.5)
    mixed = net.Transpose(net.MatMul(net.Softmax(scores), values), perm=[0, 2, 1, 3])
    x = normalized(net.Add(x, linear(net.Reshape(mixed, [1, 6, 16]))))
    inner = linear(x)
    gelu = net.Mul(net.Mul(inner, net.Add(net.Erf(net.Div(inner, 2**0.5)), 1.0)), 0.5)
    return normalized(net.Add(x, linear(gelu)))


def recurrent(net):
    weights = net.weights(24, 4)[None], net.weights(24, 6)[None]
    _, last = net.LSTM(net.input(5, 1, 4), *weights, hidden_size=6, outputs=2)
    return net.Sigmoid(net.dense(net.Squeeze(last, [0]), 6, 3))


def embedding(net):
    tokens = net.Cast(net.Abs(net.input(1, 6)), to=TensorProto.INT64)
    return net.conv(net.Transpose(net.Gather(net.weights(8, 4), tokens), perm=[0, 2, 1]), 4, 3, (3,))


def optimized(path, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = level, 4
    options.optimized_model_filepath = str(saved := path.with_stem(f"{path.stem}_{level.name}"))
    onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return saved


def quantized(path, how, samples):
    """With weights of 7 bits, since onnxruntime's sums of full bytes saturate on some CPUs."""

    class Reader(quantization.CalibrationDataReader):
        rows = iter(samples["x"])

        def get_next(self):
            return next(({"x": row} for row in self.rows), None)

    saved, types = path.with_stem(how), quantization.QuantType
    if how == "dynamic":
        quantization.quantize_dynamic(path, saved, reduce_range=True, weight_type=types.QUInt8)
    else:
        form = quantization.QuantFormat[how]
        quantization.quantize_static(path, saved, Reader(), form, reduce_range=True, activation_type=types.QUInt8)
    return saved


def saved(make, folder):
    net = Net(opset=17)
    onnx.save(net.model(make(net)), path := folder / "model.onnx")
    return path, net.samples()


def op_types(path):
    return {node.op_type for node in onnx.load(path).graph.node}


FUSED = {
    cnn: {"FusedConv", "QuickGelu"},
    mlp: {"FusedGemm"},
    transformer: {"FusedMatMul", "SkipLayerNormalization"},
    recurrent: {"FusedGemm"},
}


@pytest.mark.parametrize("make", FUSED)
def test_an_optimized_file(make, tmp_path):
    path, samples = saved(make, tmp_path)
    assert_same_meaning(optimized(path, LEVELS.ORT_ENABLE_BASIC), samples)
    fused = optimized(path, LEVELS.ORT_ENABLE_EXTENDED)
    assert op_types(fused) >= FUSED[make]
    assert_close(compilation := compiled(fused, samples))
    assert_bit_exact(compilation)
    if "ReorderOutput" in op_types(full := optimized(path, LEVELS.ORT_ENABLE_ALL)):
        with pytest.raises(EdgegenError, match="ORT_ENABLE_EXTENDED"):
            compiled(full)
    else:
        assert_same_meaning(full, samples)


@pytest.mark.parametrize("how", ["dynamic", "QOperator", "QDQ"])
@pytest.mark.parametrize("make", [*FUSED, embedding])
def test_a_quantized_file(make, how, tmp_path):
    path, samples = saved(make, tmp_path)
    path = quantized(path, how, samples)
    for each in (path, optimized(path, LEVELS.ORT_ENABLE_EXTENDED), optimized(path, LEVELS.ORT_ENABLE_ALL)):
        if "ReorderOutput" not in op_types(each):
            assert_same_meaning(each, samples, EIGHT_BIT_DB)


def test_a_file_that_imports_only_the_contrib_domain():
    net = Net()
    model = net.model(net.BiasGelu(net.input(2, 8), net.weights(8), domain=CONTRIB))
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid(CONTRIB, 1))
    assert_close(compiled(model, net.samples()))


def ints(*values):
    return np.array(values, np.int32)


def four_bits(net, *shape):
    return net.random.integers(0, 256, shape).astype(np.uint8)


def attention(net, x, *rest, **attributes):
    return net.Attention(x, net.weights(8, 24), net.weights(24), *rest, num_heads=2, domain=CONTRIB, **attributes)


def embeddings(net, x):
    tokens = net.Cast(net.Abs(net.ReduceMean(x, [2], keepdims=0)), to=TensorProto.INT32)
    tables = [net.weights(rows, 8) for rows in (9, 4, 2)]
    return net.EmbedLayerNormalization(
        tokens, ints([0, 0, 1, 1]), *tables, net.weights(8), net.weights(8), outputs=2, domain=CONTRIB
    )[:1]


# Each takes [1, 4, 8]. The tools that write these need packages that the tests do not have.
OPERATORS = {
    "attention": attention,
    "causal attention": lambda net, x: attention(net, x, unidirectional=1, scale=0.3),
    "attention with flags": lambda net, x: attention(net, x, ints([1, 0, 1, 1])),
    "attention with an end": lambda net, x: attention(net, x, ints(3)),
    "attention with both ends": lambda net, x: attention(net, x, ints(3, 1)),
    "attention with a past": lambda net, x: attention(
        net, x, "", net.weights(2, 1, 2, 3, 4), unidirectional=1, outputs=2
    ),
    "multi-head attention": lambda net, x: net.MultiHeadAttention(
        x, net.Tanh(x), net.Neg(x), net.weights(24), ints([1, 1, 0, 1]), num_heads=2, domain=CONTRIB
    ),
    "rotary embedding": lambda net, x: net.RotaryEmbedding(
        x, [1], net.weights(6, 2), net.weights(6, 2), interleaved=1, domain=CONTRIB
    ),
    "embeddings": embeddings,
    "fast GELU": lambda net, x: net.FastGelu(x, net.weights(8), domain=CONTRIB),
    "transposed product": lambda net, x: net.FusedMatMul(x, net.Tanh(x), transA=1, alpha=0.4, domain=CONTRIB),
    "RMS normalization": lambda net, x: net.SimplifiedLayerNormalization(x, net.weights(8), epsilon=0.1),
    "RMS normalization of a sum": lambda net, x: net.SkipSimplifiedLayerNormalization(
        x, net.Tanh(x), net.weights(8), epsilon=0.1, outputs=["y", "", "", "sum"], domain=CONTRIB
    )[::3],
    "distances": lambda net, x: net.CDist(net.Squeeze(x, [0]), net.weights(3, 8), metric="euclidean", domain=CONTRIB),
    "weights in blocks": lambda net, x: net.MatMulNBits(
        net.Flatten(x),
        four_bits(net, 5, 2, 8),
        net.weights(5, 2),
        four_bits(net, 5, 1),
        K=32,
        N=5,
        bits=4,
        block_size=16,
        domain=CONTRIB,
    ),
    **{
        f"code book {kind}": lambda net, x, kind=kind: net.MatMulBnb4(
            net.Flatten(x),
            four_bits(net, 80),
            net.weights(10),
            K=32,
            N=5,
            block_size=16,
            quant_type=kind,
            domain=CONTRIB,
        )
        for kind in (0, 1)
    },
    "table in blocks": lambda net, x: net.GatherBlockQuantized(
        four_bits(net, 9, 16),
        net.Cast(net.Abs(x), to=TensorProto.INT64),
        net.weights(9, 2),
        block_size=16,
        domain=CONTRIB,
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_of_the_transformer_tools(name):
    net = Net()
    results = OPERATORS[name](net, net.input(1, 4, 8))
    assert_same_meaning(net.model(*([results] if isinstance(results, str) else results)), net.samples())
