"""Files as TensorFlow's converter writes them: loops, unrolled steps, placeholders for sizes, and signatures."""

import shlex
import subprocess
import sys

import numpy as np
import pytest
from support.checks import assert_bit_exact, assert_close, compiled, findings, layer_types, sources_of
from support.tflite_files import Subgraph, quantized_net, run_litert

from edgegen.builds.build import Build
from edgegen.errors import EdgegenError
from edgegen.frontend import load_model
from edgegen.graph import Loop
from edgegen.quantize.accuracy import sqnr_db

STEPS, WIDTH, UNITS = 6, 3, 4
PLACEHOLDER = (1, 1, UNITS)
VALID = 1


def ints(*values):
    return np.array(values, np.int32)


def whole(value):
    return np.array(value, np.int32)


def integers(g, kind, operands, table=None, **options):
    return g.op(kind, operands, g.tensor(type="int32"), table, **options)


def loops_of(compilation):
    return [node.op.trips for node in compilation.program.model.graph.nodes if isinstance(node.op, Loop)]


def assert_like_litert(compilation, path, samples, least_db=90):
    inputs = list(samples.values())
    for ours, theirs in zip(compilation.real.outputs(inputs)[0], run_litert(path, inputs), strict=True):
        assert sqnr_db(theirs, ours) > least_db


def store_by_slices(g, items, at, row):
    size = integers(g, "CONCATENATION", [integers(g, "RESHAPE", [at, ints(1)]), ints(-1, -1)], "Concatenation")
    after = integers(g, "RESHAPE", [integers(g, "ADD", [at, whole(1)], "Add"), ints(1)])
    start = integers(g, "CONCATENATION", [after, ints(0, 0)], "Concatenation")
    ends = [
        g.op("SLICE", [items, *bounds], g.tensor(*PLACEHOLDER, free=[0]))
        for bounds in ((ints(0, 0, 0), size), (start, ints(-1, -1, -1)))
    ]
    row = g.op("RESHAPE", [row, ints(1, 1, -1)], PLACEHOLDER)
    return g.op("CONCATENATION", [ends[0], row, ends[1]], (STEPS, 1, UNITS), "Concatenation")


def store_by_update(g, items, at, row):
    corner = integers(g, "PACK", [at, whole(0), whole(0)], "Pack", ValuesCount=3)
    row = g.op("RESHAPE", [row, ints(1, 1, -1)], (1, 1, UNITS))
    return g.op("DYNAMIC_UPDATE_SLICE", [items, row, corner], (STEPS, 1, UNITS))


def store_in_a_list(g, items, at, row):
    return g.op("FlexTensorListSetItem", [items, at, row], g.tensor(type="variant"))


def recurrent_layer(folder, store):
    """The model, as a WHILE with `return_sequences`."""
    g, is_list = Subgraph(), store is store_in_a_list
    (test, test_number), (body, body_number) = g.inner(), g.inner()

    def carried(new):
        count, items = new(type="int32"), new(type="variant") if is_list else new(STEPS, 1, UNITS)
        return [count, items, new(1, UNITS), new(STEPS, 1, WIDTH)]

    (count, *_), (at, items, h, xs) = carried(test.input), carried(body.input)
    test.outputs = [test.op("LESS", [count, whole(STEPS)], test.tensor(type="bool"))]
    x = body.op("GATHER", [xs, at], (1, WIDTH), "Gather")
    parts = [
        body.op("FULLY_CONNECTED", [v, g.weights(UNITS, v.shape[1]), None], (1, UNITS), "FullyConnected")
        for v in (x, h)
    ]
    h = body.op("TANH", [body.op("ADD", parts, (1, UNITS), "Add")], (1, UNITS))
    body.outputs = [integers(body, "ADD", [at, whole(1)], "Add"), store(body, items, at, h), h, xs]

    xs = g.op("RESHAPE", [g.input(1, STEPS, WIDTH), ints(STEPS, 1, WIDTH)], (STEPS, 1, WIDTH))
    empty = np.zeros((STEPS, 1, UNITS), np.float32)
    if is_list:
        empty = g.op("FlexTensorListReserve", [ints(-1, UNITS), whole(STEPS)], g.tensor(type="variant"))
    numbers = {"CondSubgraphIndex": test_number, "BodySubgraphIndex": body_number}
    ys = g.op("WHILE", [whole(0), empty, np.zeros((1, UNITS), np.float32), xs], carried(g.tensor), "While", **numbers)[
        1
    ]
    ys = g.op("FlexTensorListStack", [ys, ints(-1, UNITS)], PLACEHOLDER) if is_list else ys
    folder.mkdir(exist_ok=True)
    return g.save(folder, g.op("RESHAPE", [ys, ints(1, STEPS, UNITS)], PLACEHOLDER)), g.samples()


@pytest.mark.parametrize("store", [store_by_slices, store_by_update, store_in_a_list])
def test_a_recurrent_layer_stays_one_loop(store, tmp_path):
    path, samples = recurrent_layer(tmp_path, store)
    compilation = compiled(path, samples)
    assert loops_of(compilation) == [STEPS]
    assert_like_litert(compilation, recurrent_layer(tmp_path / "plain", store_by_update)[0], samples)
    assert_close(compilation)


def test_a_recurrent_layer_streams_and_is_judged_on_the_whole_signal(tmp_path):
    path, samples = recurrent_layer(tmp_path, store_by_slices)
    compilation = compiled(path, samples, stream="1:1")
    assert findings(compilation, samples) == {}
    assert_bit_exact(compilation, inputs=Build(compilation, "net").samples(samples).inputs)


def test_a_loop_whose_shapes_grow_is_unrolled_with_a_warning(tmp_path):
    g = Subgraph()
    (test, test_number), (body, body_number) = g.inner(), g.inner()
    (count, _), (at, x) = ((each.input(type="int32"), each.input(1, 2)) for each in (test, body))
    test.outputs = [test.op("LESS", [count, whole(3)], test.tensor(type="bool"))]
    longer = body.op("CONCATENATION", [x, body.op("TANH", [x], (1, 2))], (1, 4), "Concatenation", Axis=1)
    body.outputs = [integers(body, "ADD", [at, whole(1)], "Add"), longer]
    numbers = {"CondSubgraphIndex": test_number, "BodySubgraphIndex": body_number}
    _, y = g.op("WHILE", [whole(0), g.input(1, 2)], [g.tensor(type="int32"), g.tensor(1, 1)], "While", **numbers)
    compilation = compiled(g.save(tmp_path, y), g.samples())
    assert compilation.program.model.outputs[0].shape == (1, 16)
    assert "runs 3 times" in findings(compilation)["unrolled"]


def unrolled_layer(folder, *, backwards=False, scales=(None,) * STEPS, first_activation="TANH"):
    """Its first step has no recurrent part, since the converter has folded the state of zeros away."""
    g, h, hs = Subgraph(), None, []
    weights = [g.constant(g.weights(UNITS, size)) for size in (WIDTH, UNITS)]
    xs = g.op(
        "UNPACK", [g.input(1, STEPS, WIDTH)], [g.tensor(1, WIDTH) for _ in range(STEPS)], "Unpack", Num=STEPS, Axis=1
    )
    for x, scale in zip(xs[:: -1 if backwards else 1], scales, strict=True):
        pairs = [(x, weights[0]), *([(h, weights[1])] if h else [])]
        parts = [g.op("FULLY_CONNECTED", [*pair, None], (1, UNITS), "FullyConnected") for pair in pairs]
        h = g.op(
            "TANH" if h else first_activation, [g.op("ADD", parts, (1, UNITS), "Add") if h else parts[0]], (1, UNITS)
        )
        if scale:
            h.type, h.scale = "int8", scale
        hs.append(h)
    y = g.op("PACK", hs[:: -1 if backwards else 1], (1, STEPS, UNITS), "Pack", ValuesCount=STEPS, Axis=1)
    return g.save(folder, y), g.samples()


@pytest.mark.parametrize("backwards", [False, True])
def test_unrolled_steps_become_one_loop(backwards, tmp_path):
    path, samples = unrolled_layer(tmp_path, backwards=backwards)
    compilation = compiled(path, samples)
    assert loops_of(compilation) == [STEPS]
    assert_like_litert(compilation, path, samples)
    assert_close(compilation)


def test_a_first_step_that_differs_stays_outside_the_loop(tmp_path):
    path, samples = unrolled_layer(tmp_path, first_activation="LOGISTIC")
    compilation = compiled(path, samples)
    assert loops_of(compilation) == [STEPS - 1]
    assert_like_litert(compilation, path, samples)


def test_the_state_keeps_the_range_of_each_step(tmp_path):
    scales = [0.002, 0.004, 0.001, 0.007, 0.003, 0.005]
    path, samples = unrolled_layer(tmp_path, scales=scales)
    compilation = compiled(path, samples)
    assert loops_of(compilation) == [STEPS]
    (y,), _ = compilation.real.outputs([next(iter(samples.values())) * 10])
    np.testing.assert_allclose(y.max(axis=(0, 1, 3)), np.multiply(scales, 127), rtol=1e-4)


def test_the_steps_of_time_distributed_become_one_layer(tmp_path):
    g = Subgraph()
    x, weights, ys = g.input(1, STEPS, WIDTH), g.constant(g.weights(UNITS, WIDTH)), []
    for step in range(STEPS):
        bounds, masks = [ints(0, step, 0), ints(0, step + 1, 0), ints(1, 1, 1)], {"BeginMask": 5, "EndMask": 5}
        row = g.op("STRIDED_SLICE", [x, *bounds], (1, WIDTH), "StridedSlice", ShrinkAxisMask=2, **masks)
        ys.append(g.op("FULLY_CONNECTED", [row, weights, None], (1, UNITS), "FullyConnected"))
    path, samples = g.save(tmp_path, g.op("PACK", ys, PLACEHOLDER, "Pack", ValuesCount=STEPS, Axis=1)), g.samples()
    compilation = compiled(path, samples)
    assert layer_types(compilation) == ["conv"]
    assert_like_litert(compilation, path, samples)


def test_shared_weights_that_make_no_loop_are_warned_of(tmp_path):
    g = Subgraph()
    weights = g.constant(g.weights(2, 3))
    ys = [g.op("FULLY_CONNECTED", [g.input(1, 3), weights, None], (1, 2), "FullyConnected") for _ in range(4)]
    assert "runs 4 times" in findings(compiled(g.save(tmp_path, *ys), g.samples()))["unrolled"]


def test_a_dilated_convolution_is_one_layer(tmp_path):
    g = Subgraph()
    x = g.op("SPACE_TO_BATCH_ND", [g.input(1, 11, 2, free=[0]), ints(3), ints([6, 1])], (1, 6, 2))
    operands = [g.op("EXPAND_DIMS", [x, whole(-3)], (1, 1, 6, 2)), g.weights(4, 1, 3, 2), g.weights(4)]
    x = g.op("CONV_2D", operands, (1, 1, 4, 4), "Conv2D", Padding=VALID, StrideH=1, StrideW=1)
    y = g.op("BATCH_TO_SPACE_ND", [g.op("RESHAPE", [x, ints(-1, 4, 4)], (1, 4, 4)), ints(3), ints([0, 1])], (1, 11, 4))
    path, samples = g.save(tmp_path, y), g.samples()
    compilation = compiled(path, samples)
    assert layer_types(compilation) == ["conv"]
    assert_like_litert(compilation, path, samples)


def test_a_computed_size_counts_and_not_the_declared_one(tmp_path):
    g = Subgraph()
    x = g.input(1, 1, 1, 2, name="x", free=[0, 1, 2])
    size = integers(g, "MUL", [integers(g, "SHAPE", [x], "Shape", OutType=2), ints(1, 2, 2, 1)], "Mul")
    y = g.op("TRANSPOSE_CONV", [size, g.weights(2, 3, 3, 2), x], (1, 1, 1, 2), "TransposeConv", StrideH=2, StrideW=2)
    path = g.save(tmp_path, y)
    with pytest.raises(EdgegenError, match="--input-shape x=1,N,N,2"):
        compiled(path)
    assert compiled(path, input_shape="1,3,5,2").program.model.outputs[0].shape == (1, 6, 10, 2)


def with_signatures(folder, *names):
    """The first negates its input, and the second squares it. Each lists its output twice."""
    g = Subgraph()
    for graph, kind, name in zip([g, g.inner()[0]], ["NEG", "SQUARE"], names, strict=True):
        graph.outputs = [graph.op(kind, [graph.input(1, 2, name="call_x:0")], graph.tensor(1, 2, name="call:0"))] * 2
        graph.signature = name, ["x"], ["y", "same"]
    return g.save(folder, *g.outputs)


def test_a_signature_is_chosen_by_name_or_is_the_default(tmp_path):
    def result(**options):
        return compiled(path, **options).real.outputs([np.float32([[[3, 3]]])])[0][0].max()

    path = with_signatures(tmp_path, "first", "serving_default")
    assert (result(), result(signature="first")) == (9, -3)
    path = with_signatures(tmp_path, "first", "second")
    for options in ({}, {"signature": "third"}):
        with pytest.raises(EdgegenError, match="'first', 'second'"):
            compiled(path, **options)


def test_a_signatures_names_work_too_and_a_repeated_output_keeps_its_places(tmp_path):
    path, samples = with_signatures(tmp_path, "first", "serving_default"), {"x": np.linspace(-1, 1, 32).reshape(16, 2)}
    compilation = compiled(path, samples, input_range={"x": (-4, 4)})
    assert compilation.options.input_range == {"call_x:0": ((-4, 4),)}
    header = sources_of(compilation).header
    for alias, stem in {"input_x": "input_0", "input_call_x_0": "input_0", "output_same": "output_1"}.items():
        assert f"#define net_{alias} net_{stem}\n" in header
    assert_bit_exact(compilation)


def test_a_file_for_an_npu_asks_for_the_one_before(tmp_path):
    g = Subgraph()
    with pytest.raises(EdgegenError, match=r"NPU.*from before that compiler"):
        compiled(g.save(tmp_path, g.op("ethos-u", [g.input(1, 4, type="int8", scale=0.1)], (1, 2))))


def test_no_cut_is_advised_that_leaves_only_a_quantizer(tmp_path):
    g = Subgraph()
    x = g.op("QUANTIZE", [g.input(1, 4)], g.tensor(1, 4, type="int8", scale=0.1))
    with pytest.raises(EdgegenError, match="custom operator") as refusal:
        compiled(g.save(tmp_path, g.op("another-npu", [x], (1, 2))))
    assert "--output" not in str(refusal.value)


def test_the_command_for_a_c_array_gives_the_file_back(tmp_path):
    g, y, _ = quantized_net("int8")
    content = g.save(tmp_path, y).read_bytes()
    numbers = ",\n".join(f"0x{byte:02x}" for byte in content)
    (source := tmp_path / "model data.cc").write_text(
        f"// 0x99 {{licence}}\nnamespace tiny {{\nalignas(16) const unsigned char model[] = {{\n{numbers},\n}};\n}}\n"
    )
    with pytest.raises(EdgegenError, match="array") as refusal:
        load_model(source)
    subprocess.run([sys.executable, *shlex.split(str(refusal.value).splitlines()[-1])[1:]], cwd=tmp_path, check=True)
    assert (tmp_path / "from_array.tflite").read_bytes() == content
