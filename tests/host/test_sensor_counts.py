"""`--input-type int8|int16`: a sensor's counts are copied in as they are."""

import re

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from support.checks import assert_bit_exact, check, compiled, layer_types
from support.command import edgegen, saved
from support.firmware import run
from support.models import Net
from support.networks import convolution, padded

from edgegen import EdgegenError
from edgegen.graph.interpreter import run_model
from edgegen.quantize.accuracy import sqnr_db
from edgegen.quantize.reference import saturate


def dense():
    net = Net()
    return net, net.dense(net.Flatten(net.input(1, 3, 32)), 96, 4)


def outputs_for_counts(compilation, counts):
    model = compilation.program.model
    ((port, tensor),) = model.output_tensors
    return port.to_reals(run_model(model, [counts], saturate)[0], tensor.format)


@pytest.mark.parametrize("make", [convolution, padded, dense])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("ends", [[(-19.6133, 19.6127)], [(-2, 2)], [(0, 3.3)], [(-2, 2), (-8, 8), (1, 9)]])
def test_the_ends_of_the_type_stand_for_the_ends_of_the_range(make, dtype, ends):
    (net, y), limits = make(), np.iinfo(dtype)
    counts = net.random.integers(limits.min, limits.max, (16, 1, 3, 32), endpoint=True)
    counts[0], counts[1] = limits.min, limits.max
    low, high = np.array(ends).T[..., None]
    real = np.float32(low + (counts - limits.min) * (high - low) / (limits.max - limits.min))
    compilation = compiled(net.model(y), real, input_type=dtype, input_range=ends, target="portable")
    port, tensor = compilation.program.model.input_tensors[0]
    assert tensor.format.dtype == dtype
    np.testing.assert_array_equal(port.to_integers(real, tensor.format), counts)
    assert sqnr_db(compilation.real.outputs([real])[0][0], outputs_for_counts(compilation, counts)) > 60


@pytest.mark.parametrize("make", [convolution, padded, dense])
@pytest.mark.parametrize("ends", ["-19.6133:19.6127", "-8:8"])
def test_int16_counts_take_no_layer_of_their_own(make, ends):
    net, y = make()
    model, data = net.model(y), net.samples()
    counts, plain = (compiled(model, data, input_range=ends, input_type=dtype) for dtype in ("int16", None))
    assert layer_types(counts) == layer_types(plain)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("option", [["--slide", "2:4"], ["--stream", "2:4"], ["--feed-rows"]])
def test_by_hops_and_by_rows_with_the_self_test(tmp_path, dtype, option):
    net, y = padded()
    job = saved(tmp_path, net, y if "--stream" in option else net.GlobalMaxPool(y))
    job += ["--input-type", dtype, "--input-range=-4:4", "--input-layout", "channels-last", *option]
    assert edgegen("verify", *job, "--min-sqnr", 35, "--json").json["bit_exact"]
    edgegen("build", *job, "-o", tmp_path)
    state = ("", "") if option == ["--feed-rows"] else ("net_state s;", ", &s")
    main = f"net_arena a; {state[0]} int main(void) {{ return net_self_test(&a{state[1]}); }}"
    (tmp_path / "main.c").write_text(f'#include "net.h"\n{main}')
    run("cc", "main.c", "net.c", "-o", "check", folder=tmp_path)
    run(tmp_path / "check")


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_model_that_takes_the_type_itself_needs_no_range(dtype):
    net = Net()
    y = net.dense(net.Cast(net.input(1, 6, dtype=dtype), to=1), 6, 3)
    compilation = compiled(net.model(y), net.samples(scale=30), input_type=dtype, target="portable")
    port, tensor = compilation.program.model.input_tensors[0]
    assert (tensor.format.dtype, *port.conversion(tensor.format)) == (dtype, 1, 0)
    assert_bit_exact(compilation)


def test_counts_with_no_range_are_refused():
    net, y = dense()
    with pytest.raises(EdgegenError, match="needs --input-range for 'x': the values that -32768 and 32767 stand for"):
        compiled(net.model(y), input_type="int16")


def test_counts_that_the_model_takes_as_they_are_cost_no_layer():
    net = Net()
    x = net.input(1, 16, 3)
    span = net.Sub(net.ReduceMax(x, [1]), net.ReduceMin(x, [1]))
    counts = np.rint(net.samples(scale=4000)["x"])
    compilation = check(net, span, data=counts, input_type="int16", input_range=(-32768, 32767))
    assert layer_types(compilation) == ["extreme", "extreme", "sum"]


def flat_window(estimator, folder, dtype):
    """The job for a model on 8 steps of two sensors with different scales, and a log of 400 steps."""
    limits, scales = np.iinfo(dtype), np.array([1 / 64, 1 / 64, 4])
    log = np.random.default_rng(0).integers(-100, 100, (400, 3)) * scales
    windows = np.float32(log.reshape(-1, 24))
    model = to_onnx(estimator.fit(windows, windows[:, 0] + windows[:, -1] / 256), windows[:1])
    (folder / "flat.onnx").write_bytes(model.SerializeToString())
    np.savetxt(folder / "log.csv", log, delimiter=",", header="ax,ay,gz", comments="")
    ranges = ",".join(f"{limits.min * scale}:{limits.max * scale}" for scale in scales)
    return [folder / "flat.onnx", "--calibration", folder / "log.csv", "--input-type", dtype, f"--input-range={ranges}"]


@pytest.mark.parametrize("estimator", [RandomForestRegressor(5, random_state=0), Ridge()], ids=["trees", "linear"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("hop", [[], ["--slide", "1:6"]], ids=["whole", "slide"])
def test_a_flat_window_takes_a_range_for_each_channel(tmp_path, estimator, dtype, hop):
    job = [*flat_window(estimator, tmp_path, dtype), *hop]
    assert edgegen("verify", *job, "--data", job[2], "--min-sqnr", 40, "--json").json["bit_exact"]
    edgegen("build", *job, "-o", tmp_path)
    scales = re.search(r"flat_input_0_scale\[\d+\] = \{(.*?)\}", (tmp_path / "flat.c").read_text(), re.DOTALL)[1]
    assert [float(each.rstrip("f")) for each in scales.split(",")] == [1 / 64, 1 / 64, 4] * (2 if hop else 8)


def test_a_hop_must_keep_the_channels_of_a_flat_window_in_their_places(tmp_path):
    job = flat_window(Ridge(), tmp_path, "int16")
    assert "multiple of them" in edgegen("verify", *job, "--slide", "1:4", status=2).err
    assert "multiple of the channels" in edgegen("verify", *job[:3], "--slide", "1:4", "--data", job[2], status=2).err
