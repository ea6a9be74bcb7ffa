"""Each primitive's `backward` carries a change in its operands to the change in its result."""

import numpy as np
import pytest
from support.random_graphs import RandomGraph

from edgegen.frontend import Source, import_model
from edgegen.graph.interpreter import apply_clip, run_model
from edgegen.options import Options
from edgegen.passes import optimize
from edgegen.primitives import Elementwise, Gather, Primitive


@pytest.mark.parametrize("seed", range(40))
def test_the_gradient_explains_a_small_change(seed):
    graph = RandomGraph(seed, RandomGraph.ALL, tallest=8)
    model, random, values = (
        optimize(import_model(Source(graph.model()), Options()).model),
        np.random.default_rng(seed),
        {},
    )

    def keep(tensor, value, node):
        values[tensor] = apply_clip(tensor, value, node)
        return values[tensor]

    run_model(model, list(graph.net.samples(2).values()), keep)
    for node in model.graph.walk():
        if isinstance(op := node.op, Primitive) and not isinstance(op, Elementwise):
            operands = [np.broadcast_to(values.get(x, x.value), (2, *x.shape)) for x in node.inputs]
            # Noise parts the ties of a maximum. Indices stay as they are.
            moves = [not (isinstance(op, Gather) and index) for index in range(len(operands))]
            exact = [
                x + random.normal(0, 1e-2, x.shape) if move else x for x, move in zip(operands, moves, strict=True)
            ]
            ours = [x + random.normal(0, 1e-8, x.shape) if move else x for x, move in zip(exact, moves, strict=True)]
            gradient = random.standard_normal((2, *node.output.shape))
            with np.errstate(invalid="ignore", divide="ignore"):
                slopes = op.backward(gradient, exact, ours)
            explained = sum((slope * (b - a)).sum() for slope, a, b in zip(slopes, exact, ours, strict=True))
            change = (gradient * (op.evaluate(*ours) - op.evaluate(*exact))).sum()
            assert explained == pytest.approx(change, rel=1e-3, abs=1e-12), op.name
