"""State that is carried between calls."""

import numpy as np
import pytest
from support.checks import assert_bit_exact, compiled
from support.models import Net

from edgegen.errors import EdgegenError
from edgegen.frontend import Source, import_model, state_suggestions
from edgegen.options import Options
from edgegen.quantize import run_reference
from edgegen.quantize.accuracy import sqnr_db

UNITS, STEPS = 8, 3000


def streaming_model():
    """An LSTM, a slow average, and a delay line."""
    net = Net()
    x, h, c = net.input(1, 1, 4), net.input(1, 1, UNITS, name="h_in"), net.input(1, 1, UNITS, name="c_in")
    level, line = net.input(1, 1, 4, name="level_in"), net.input(1, 3, 4, name="cache")
    weights = (net.random.standard_normal((1, 4 * UNITS, size)) / 3 for size in (4, UNITS))
    net.LSTM(x, *weights, "", "", h, c, hidden_size=UNITS, outputs=["", "h_out", "c_out"])
    net.Add(net.Mul(level, 0.999), net.Mul(net.Abs(x), 0.001), outputs=["level_out"])
    net.Concat(net.Slice(line, [1], [3], [1]), x, axis=1, outputs=["new_cache"])
    results = [net.Neg("h_out"), net.Identity("level_out"), net.ReduceSum(line, [1])]
    return net.model(*results, "c_out", "h_out", "level_out", "new_cache")


PAIRS = ["h_out=h_in", "c_out=c_in", "level_out=level_in", "new_cache=cache"]


def test_thousands_of_steps_do_not_drift():
    signal = np.random.default_rng(1).standard_normal((STEPS, 1, 1, 4)).astype(np.float32)
    compilation = compiled(streaming_model(), {"x": signal[:300]}, state=PAIRS)
    exact, no_oracle = compilation.real.outputs([signal])
    assert no_oracle is None
    for wanted, got in zip(exact, run_reference(compilation.program.model, [signal]), strict=True):
        assert sqnr_db(wanted[-300:], got[-300:]) > 55
    for after, before in compilation.program.model.state_tensors:
        assert after.format.fits(before.format)
    assert_bit_exact(compilation, inputs=[signal])


def test_state_is_suggested_until_it_is_carried():
    assert state_suggestions(import_model(Source(streaming_model()), Options()).model) == PAIRS
    assert state_suggestions(import_model(Source(streaming_model()), Options.parse(state=PAIRS)).model) == []


def test_an_autoencoder_is_not_taken_for_a_stream():
    net = Net()
    x, y = net.input(1, 4, name="image"), net.input(1, 4, name="mask")
    model = net.model(net.Mul(x, y, outputs=["restored"]), net.Relu(x, outputs=["score"]))
    assert state_suggestions(import_model(Source(model), Options()).model) == []


@pytest.mark.parametrize(
    ("pairs", "complaint"),
    [(["h_out=nothing"], "not OUTPUT=INPUT"), (["h_out=cache"], "one shape"), (["h_out=h_in", "c_out=h_in"], "twice")],
)
def test_a_wrong_pair_is_refused(pairs, complaint):
    with pytest.raises(EdgegenError, match=complaint):
        compiled(streaming_model(), state=pairs)
