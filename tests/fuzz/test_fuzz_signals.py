"""Random temporal graphs and hops, against the plain build on the whole window or recording."""

import numpy as np
import pytest
from support.checks import assert_bit_exact, assert_close, compiled
from support.random_graphs import seeds
from support.temporal_graphs import TemporalGraph, hand_written

from edgegen.graph.timing import cut_up, joined
from edgegen.quantize import run_reference
from edgegen.quantize.accuracy import run_float

SEEDS = seeds(quick=16)
IN_C = 4  # one seed in so many is also compiled
LOOSE = {"accuracy": 10}  # which spares the search for a precision


@pytest.mark.parametrize("seed", SEEDS)
def test_a_slide_gives_the_bits_of_the_plain_build(seed):
    graph = TemporalGraph(seed, endless=False)
    data, axis, length = graph.net.samples(8), graph.axis, graph.input_steps
    hop = min(graph.pick(1, 1, 2, 5) * graph.pick(graph.stride, graph.stride, 1), length)
    plain, sliding = (compiled(graph.model, data, **LOOSE, **more) for more in ({}, {"slide": (axis, hop)}))
    warm_up = sliding.program.model.warm_up_runs
    assert warm_up == -(-length // hop) - 1
    signal = joined(data["x"], axis)
    hops = cut_up(signal, axis, hop)[: warm_up + 7]
    windows = np.stack(
        [signal.take(range(end - length, end), axis) for end in hop * np.arange(warm_up + 1, warm_up + 8)]
    )
    (got,), (wanted,) = run_reference(sliding.program.model, [hops]), run_reference(plain.program.model, [windows])
    np.testing.assert_array_equal(got[warm_up:], wanted)
    if seed % IN_C == 0:
        assert_bit_exact(sliding, inputs=[hops])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stream_gives_the_bits_of_the_whole_recording(seed):
    graph = TemporalGraph(seed, endless=True)
    data, hop = graph.net.samples(8), min(graph.pick(1, 1, 2, 3), 48 // graph.stride) * graph.stride
    streaming = compiled(graph.model, data, stream=(graph.axis, hop), **LOOSE)
    model, hops = streaming.program.model, cut_up(data["x"][0], graph.axis, hop)
    time = model.outputs[0].time
    (got,), (wanted,) = run_reference(model, [hops]), run_reference(streaming.as_quantized.model, [data["x"][:1]])
    steps = np.arange(min(len(hops) * time.hop - time.delay, time.length))
    assert steps.size
    np.testing.assert_array_equal(
        joined(got, time.axis).take(steps + time.delay, time.axis), wanted[0].take(steps, time.axis)
    )
    if seed % IN_C == 0:
        assert_bit_exact(streaming, inputs=[hops])


@pytest.mark.parametrize("seed", SEEDS)
def test_unpacked_state_means_what_the_model_wrote(seed):
    net, outputs, state = hand_written(seed)
    data = net.samples(40)
    compilation = compiled(net.model(*outputs), data if seed % 2 else {"x": data["x"]}, state=state)
    (exact,), _ = compilation.real.outputs([data["x"]])
    np.testing.assert_allclose(run_float(compilation.as_quantized.float_model, [data["x"]])[0], exact, atol=1e-5)
    (got,), (wanted,) = (
        run_reference(each.model, [data["x"]]) for each in (compilation.program, compilation.as_quantized)
    )
    np.testing.assert_array_equal(got, wanted)
    assert_close(compilation, min_db=40)
    if seed % IN_C == 0:
        assert_bit_exact(compilation, inputs=[data["x"]])
