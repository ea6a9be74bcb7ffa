"""Random graphs over all primitives, with random options and targets: the C equals the reference, and that is close
to onnxruntime. `make fuzz` runs many more."""

import re

import numpy as np
import pytest
from support.checks import assert_bit_exact, compiled, inputs_of
from support.layers import code_every_layer
from support.random_graphs import RandomGraph, seeds

from edgegen import EdgegenError
from edgegen.primitives.weight_encoding import CODED_WIDTHS
from edgegen.quantize import run_reference

# A target, and where its kernels run.
TARGETS = [("portable", "host"), ("host", "host"), *((core, core) for core in ("cortex-m0", "cortex-m3", "cortex-m55"))]
TARGETS += [("cortex-m", "cortex-m4"), ("cortex-m7", "cortex-m7")]


def with_random_options(graph, target):
    model, data = graph.model(), graph.net.samples(12)
    options = {"target": target, "weights": graph.pick("int16", "int16", "int8")}
    if graph.chance(0.5):
        options["input_layout"] = "channels-last"
    if graph.chance(0.15):
        options |= {"input_type": "uint8", "input_range": "-2:1.984375"}
        data = {name: np.clip(np.rint(64 * x), -128, 127) / 64 for name, x in data.items()}
    if graph.chance(0.5):
        return compiled(model, data, **options)
    with pytest.raises(EdgegenError, match="least that would do") as refusal:
        compiled(model, data, ram=1, **options)
    least = int(re.search(r"would do is (\d+)", str(refusal.value))[1])
    return compiled(model, data, ram=int(least * graph.pick(1, 1.3)), **options)


@pytest.mark.parametrize("seed", seeds(quick=40))
def test_a_random_graph(seed):
    graph = RandomGraph(seed, RandomGraph.ALL, tallest=16)
    target, core = graph.pick(*TARGETS)
    compilation = with_random_options(graph, target)
    assert_bit_exact(compilation, [core])
    inputs, tolerance = inputs_of(compilation), 0.1 if compilation.options.weights == "int8" else 0.02
    exact, no_oracle = compilation.real.outputs(inputs)
    assert no_oracle is None
    for wanted, got in zip(exact, run_reference(compilation.program.model, inputs), strict=True):
        # The inputs are of unit size, so an output that has nearly died out is held to a share of that.
        assert np.sqrt(np.mean((wanted - got) ** 2)) <= tolerance * max(np.sqrt(np.mean(wanted**2)), 0.02)


@pytest.mark.parametrize("seed", seeds(quick=4))
def test_a_random_graph_with_coded_weights(seed, monkeypatch):
    graph = RandomGraph(seed, RandomGraph.ALL, tallest=16)
    code_every_layer(monkeypatch, graph.net.random.permutation(CODED_WIDTHS).tolist())
    target, core = graph.pick(*TARGETS)
    assert_bit_exact(with_random_options(graph, target), [core])
