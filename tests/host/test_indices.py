"""Indices that are known only at run time: slices, scatters, caches, unpooling and rankings."""

import numpy as np
import pytest
from onnx import TensorProto
from support.checks import assert_bit_exact, assert_same_meaning, check, compiled, layer_types
from support.models import Net
from support.networks import with_positions
from support.requirements import needs_onnxruntime

from edgegen.quantize import run_reference

END = np.iinfo(np.int64).max
needs_tensor_scatter = needs_onnxruntime("1.25", "has no TensorScatter")


def test_slices_of_a_fixed_length():
    net = Net()
    x, at, corner = net.input(2, 12, 10), net.input(1, dtype=np.int64), net.input(2, dtype=np.int64)
    after = net.Add(at, [1])
    slices = [
        net.Slice(net.weights(8, 3), at, after, [0]),
        net.Slice(x, net.Mul(at, [2]), net.Mul(after, [2]), [1]),
        net.Slice(x, corner, net.Add(corner, [3, 4]), [1, 2]),
        net.Slice(x, net.Concat([-1], at, axis=0), net.Concat([END], net.Add(at, [5]), axis=0), [0, 2], [1, 2]),
        net.Slice(x, net.Add(at, [4]), after, [1], [-1]),
        net.Slice(x, net.Sub(at, [9]), net.Sub(at, [7]), [2]),
        net.Gather(x, net.Range(net.Squeeze(at), net.Add(net.Squeeze(at), 6), 2), axis=1),
    ]
    check(net, *slices, data=with_positions(net, 0, 5))


def test_a_slice_around_a_peak():
    net = Net()
    x = net.input(1, 40)
    peak = net.Reshape(net.ArgMax(net.Slice(x, [0], [30], [1]), axis=1), [1])
    check(net, net.Slice(x, peak, net.Add(peak, [10]), [1]))


def test_a_slice_that_runs_off_its_tensor_has_no_oracle():
    net = Net()
    x, at = net.input(8), net.input(1, dtype=np.int64)
    compilation = compiled(net.model(net.Slice(x, at, net.Add(at, [3]))), with_positions(net, 0, 5))
    (values,), no_oracle = compilation.real.outputs([np.arange(8.0)[None], np.array([[6]])])
    assert no_oracle
    assert values.tolist() == [[6, 7, 7]]


@pytest.mark.parametrize("reduction", ["none", "add", "max", "min"])
def test_scatters(reduction):
    net = Net()
    x, indices = net.input(4, 5, 20), net.input(6, 2, dtype=np.int64)
    first, columns = net.Slice(indices, [0], [1], [1]), net.Reshape(indices, [2, 3, 2])
    small = net.Slice(x, [0, 0], [2, 2], [0, 2])
    outputs = [
        net.ScatterND(x, first, net.input(6, 5, 20), reduction=reduction),
        net.ScatterND(net.weights(4, 5, 3), indices, net.Mul(net.input(6, 3), 9.0), reduction=reduction),
        net.ScatterElements(small, columns, net.input(2, 3, 2), axis=1, reduction=reduction),
    ]
    check(net, *outputs, data=with_positions(net, -4, 4))


def test_a_histogram_counts_exactly():
    net = Net()
    bins = net.Cast(net.Clip(net.Mul(net.Abs(net.input(500)), 3.0), 0.0, 7.0), to=TensorProto.INT64)
    counts = net.ScatterElements(np.zeros(8, np.int64), bins, np.ones(500, np.int64), reduction="add")
    compilation = check(net, counts)
    assert run_reference(compilation.program.model, [np.zeros((1, 500))])[0].tolist() == [[500, *[0] * 7]]


def test_many_updates_at_constant_indices():
    net = Net()
    edges = net.random.integers(0, 2, (200, 1))
    totals = net.ScatterND(np.zeros((3, 4)), edges, net.input(200, 4), reduction="add")
    assert "scatter" in layer_types(check(net, totals))


def test_a_gate_that_hides_all_but_its_best_scores():
    net = Net()
    scores, experts = net.TopK(net.input(1, 10), [3], outputs=2)
    check(net, net.Softmax(net.ScatterElements(np.full((1, 10), -1e9), experts, scores, axis=1)))


def test_a_bad_index_is_clamped():
    net = Net()
    x, at = net.input(4, 2), net.input(2, 1, dtype=np.int64)
    compilation = compiled(net.model(net.ScatterND(x, at, np.array([[1.0, 1], [2, 2]]))), with_positions(net, 0, 4))
    inputs = [np.zeros((2, 4, 2)), np.array([[[4], [-5]], [[-(10**9)], [10**9]]])]
    assert run_reference(compilation.program.model, inputs)[0][..., 0].tolist() == [[2, 0, 0, 1], [1, 0, 0, 2]]
    assert_bit_exact(compilation, inputs=inputs)


def by_transposes(net, cache, new, at, reduction="none"):
    """As PyTorch's newer exporter writes `cache[:, :, at] = new`."""
    cache, new = (net.Transpose(x, perm=[2, 0, 1, 3]) for x in (cache, new))
    written = net.ScatterND(cache, net.Unsqueeze(at, [1]), new, reduction=reduction)
    return net.Transpose(written, perm=[1, 2, 0, 3], outputs=["next"])


def by_tuples(net, cache, new, at):
    """As its older one does."""
    places = net.Concat(np.array([[[[0, 0]], [[0, 1]]]]), net.Expand(at, [1, 2, 1, 1]), axis=3)
    return net.ScatterND(cache, places, new, outputs=["next"])


CACHE_WRITES = {
    "transposes": by_transposes,
    "tuples": by_tuples,
    "elements": lambda net, cache, new, at: net.ScatterElements(
        cache, net.Expand(at, [1, 2, 1, 8]), new, axis=2, outputs=["next"]
    ),
    "TensorScatter": lambda net, cache, new, at: net.TensorScatter(cache, new, at, outputs=["next"]),
    "sums": lambda net, cache, new, at: by_transposes(net, cache, new, at, "add"),
}


@needs_tensor_scatter
@pytest.mark.parametrize("form", CACHE_WRITES)
def test_a_cache_in_the_state_is_written_in_place(form):
    net = Net(opset=24)
    x, at, cache = net.input(1, 2, 1, 8), net.input(1, dtype=np.int64), net.input(1, 2, 64, 8, name="cache")
    written = CACHE_WRITES[form](net, cache, net.MatMul(x, net.weights(8, 8)), at)
    y = net.ReduceSum(written, [2]) if form == "sums" else net.MatMul(x, net.Transpose(written, perm=[0, 1, 3, 2]))
    samples = with_positions(net, 0, 64)
    del samples["cache"]
    plan = check(net, y, written, data=samples, state="next=cache").program.plan
    assert plan.arena_bytes < plan.state_bytes / 2


@needs_tensor_scatter
@pytest.mark.parametrize(("mode", "batch"), [("linear", 2), ("circular", 1), ("circular", 3)])
def test_tensor_scatter(mode, batch):
    net = Net(opset=24)
    cache, new, at = net.input(batch, 2, 6, 3), net.input(batch, 2, 2, 3), net.input(batch, dtype=np.int64)
    check(net, net.TensorScatter(cache, new, at, mode=mode), data=with_positions(net, 0, 5 if mode == "linear" else 20))


POOLS = [
    ((2, 3, 7, 6), {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}),
    ((1, 2, 6, 5), {"kernel_shape": [2, 2], "dilations": [2, 1], "storage_order": 1}),
    ((1, 2, 1, 9), {"kernel_shape": [1, 3], "strides": [1, 2]}),
    ((1, 3, 9), {"kernel_shape": [9]}),
    ((2, 2, 4, 5, 4), {"kernel_shape": [2, 3, 2], "strides": [2, 1, 2], "pads": [1, 1, 0, 0, 1, 0]}),
    ((2, 2, 3, 4), {"kernel_shape": [1, 1]}),
    ((1, 2, 3, 2, 2), {"kernel_shape": [1, 1, 1]}),
]


def test_the_indices_of_a_max_pool():
    """The ReLU makes many ties, of which the first counts."""
    net = Net()
    outputs = [y for shape, window in POOLS for y in net.MaxPool(net.Relu(net.input(*shape)), outputs=2, **window)]
    samples = {name: np.round(x * 4) / 4 for name, x in net.samples().items()}
    assert_same_meaning(net.model(*outputs), samples)
    check(net, *outputs, data=samples)


@pytest.mark.parametrize("size", [12, 140])
def test_unpooling(size):
    """The larger image has more elements than an int16 can count."""
    net, window = Net(), {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled, indices = net.MaxPool(net.input(1, 2, size, size + 1), outputs=2, **window)
    y = net.MaxUnpool(net.conv(pooled, 2, 2), indices, [1, 2, size, size + 1], **window)
    check(net, y, data={"x": np.round(net.samples(4)["x"] * 8) / 8})


def test_indices_are_those_of_the_whole_image_under_a_budget():
    net = Net()
    x = net.conv(net.input(1, 1, 64, 8), 1, 16, (3, 3), pads=[1] * 4)
    model, samples = net.model(net.MaxPool(x, kernel_shape=[4, 4], strides=[4, 4], outputs=2)[1]), net.samples()
    assert_bit_exact(compiled(model, samples, ram=64 * 8 * 16))


def test_indices_are_those_of_the_present_window_as_it_slides():
    net, window = Net(), {"kernel_shape": [2], "strides": [2]}
    pooled, indices = net.MaxPool(net.conv(net.input(1, 2, 16), 2, 4, (3,), pads=[2, 0]), outputs=2, **window)
    model, samples = net.model(net.MaxUnpool(pooled, indices, **window), indices), net.samples()
    whole, sliding = (compiled(model, samples, **options).program.model for options in ({}, {"slide": "2:4"}))
    hops = np.concatenate([np.split(clip, 4, axis=2) for clip in samples["x"][:2]])
    for got, wanted in zip(run_reference(sliding, [hops]), run_reference(whole, [samples["x"][1:2]]), strict=True):
        np.testing.assert_array_equal(got[-1:], wanted)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_any_k_with_ties_in_order(largest):
    net = Net()
    x = net.input(2, 400, 3)
    outputs = [y for k in (2, 300, 400) for y in net.TopK(x, [k], axis=1, largest=largest, outputs=2)]
    samples = {"x": np.round(net.samples(4)["x"] * 16) / 16}
    assert_same_meaning(net.model(*outputs), samples)
    assert layer_types(check(net, *outputs, data=samples)).count("top_k") == 3
