"""Models composed of numerically hard pieces. Each is either accurate on new samples, or warned about."""

import numpy as np
from hypothesis import given, note, settings
from hypothesis import strategies as st
from support.checks import compiled, findings
from support.models import Net

from edgegen.quantize import run_reference
from edgegen.quantize.accuracy import sqnr_db

WIDTH, SAMPLES = 8, 128


def dense(net, x):
    return net.dense(x, WIDTH, WIDTH)


def normalised(net, x):
    return net.Div(x, net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x)), 1e-10)))


def compressed(net, x):
    return net.Mul(x, net.Pow(net.Max(net.Sqrt(net.Mul(x, x)), 1e-5), -0.7))


def logarithm(net, x):
    return net.Mul(net.Log(net.Add(net.Mul(x, x), 1e-8)), 0.2)


def angle(net, x):
    return net.Atan(net.Div(x, dense(net, x)))


def cancelling(net, x):
    weights = net.weights(WIDTH, WIDTH)
    first, second = (net.Tanh(net.MatMul(x, each)) for each in (weights, weights + net.weights(WIDTH, WIDTH) / 300))
    return net.Mul(net.Sub(first, second), 300.0)


def distances(net, x):
    """By the expanded square, far from the origin."""
    far, centres = net.Add(x, 300.0), 300 + net.random.standard_normal((WIDTH, WIDTH))
    cross = net.Add(net.MatMul(far, -2 * centres), (centres**2).sum(axis=0))
    return net.Mul(net.Add(cross, net.ReduceSumSquare(far)), 0.1)


def mixed_units(net, x):
    units = 10 ** net.random.uniform(-3, 3, WIDTH)
    return net.MatMul(net.LeakyRelu(net.Mul(net.Sin(x), units)), net.weights(WIDTH, WIDTH) / units[:, None])


def recurrence(net, x):
    """A slow filter, which is state that the build carries."""
    name = f"s{len(net.inputs)}"
    decay = np.diag(1 - 10 ** net.random.uniform(-3.5, -1, WIDTH))
    net.Add(net.MatMul(net.input(1, WIDTH, name=name), decay), net.Mul(net.Tanh(x), 0.02), outputs=[f"{name}_next"])
    return net.Add(net.Mul(f"{name}_next", 4.0), net.Mul(x, 0.01))


PIECES = [dense, normalised, compressed, logarithm, angle, cancelling, distances, mixed_units, recurrence]


@settings(max_examples=settings().max_examples // 2)  # each is a whole search
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=3), st.integers(0, 3), st.integers(0, 1 << 16))
def test_a_hard_model_is_accurate_or_warned_about(pieces, decades, seed):
    net = Net(seed=seed)
    y = net.input(1, WIDTH)
    for piece in pieces:
        y = piece(net, y)
    carried = [each.name for each in net.inputs[1:]]
    model = net.model(y, *(f"{name}_next" for name in carried))
    calibration, new = (
        (net.samples(SAMPLES)["x"] * 10 ** net.random.uniform(-decades, 0, (SAMPLES, 1, 1))).astype(np.float32)
        for _ in range(2)
    )
    compilation = compiled(model, {"x": calibration}, target="portable", state=[f"{x}_next={x}" for x in carried])
    warnings = findings(compilation)
    (exact,), (ours,) = compilation.real.outputs([new])[0], run_reference(compilation.program.model, [new])
    # Some new sample may lie right on a pole or a jump, where no format helps. The worst one is left out for that.
    kept = np.argsort(np.square(exact - ours).sum(axis=(1, 2)))[:-1]
    note(f"{sqnr_db(exact[kept], ours[kept]):.1f} dB, {compilation.chosen.precision}")
    assert warnings or sqnr_db(exact[kept], ours[kept]) >= 30


def power(net, x):
    return net.Mul(net.Mul(x, x), 0.5)


def rectified(net, x):
    return net.Relu(dense(net, x))


@settings(max_examples=settings().max_examples // 2)
@given(
    st.lists(
        st.sampled_from([rectified, normalised, compressed, logarithm, power, recurrence]), min_size=1, max_size=3
    ),
    st.sampled_from([None, 8, 40]),
    st.integers(0, 1 << 16),
)
def test_on_inputs_unlike_the_calibration_a_model_is_accurate_or_warned_about(pieces, limit, seed):
    net = Net(seed=seed)
    y = net.input(1, WIDTH)
    for piece in [dense, *pieces]:
        y = piece(net, y)
    carried = [each.name for each in net.inputs[1:]]
    options = {"state": [f"{x}_next={x}" for x in carried], "input_range": limit and {"x": (-limit, limit)}}
    model = net.model(y, *(f"{name}_next" for name in carried))
    compilation = compiled(model, {"x": net.samples(64)["x"]}, target="portable", **options)
    if findings(compilation):
        return
    ordinary = net.samples(64)["x"]
    usual_power = np.square(compilation.real.outputs([ordinary])[0][0]).mean()
    unlike = {"silence": 0 * ordinary, "quiet": ordinary / 100}
    if limit:
        unlike["the stated range"] = ordinary * np.float32(limit) / np.abs(ordinary).max(axis=(1, 2), keepdims=True)
    if carried:
        unlike["a long signal"] = net.samples(1000)["x"]
    for name, x in unlike.items():
        (exact,), (ours,) = compilation.real.outputs([x])[0], run_reference(compilation.program.model, [x])
        errors = np.sort(np.square(exact - ours).mean(axis=(1, 2)))[:-1]  # the worst may lie on a pole, as above
        assert errors.mean() <= 1e-3 * max(np.square(exact).mean(), usual_power), name
