"""Models whose numbers are hard, and what the search chose for them."""

from itertools import pairwise

import numpy as np

from edgegen.primitives import Choice
from edgegen.quantize import run_reference


def choices(compilation):
    return {choice for choice in Choice if compilation.chosen.precision.only(choice)}


def both_outputs(compilation, data):
    inputs = list(data.values())
    return compilation.real.outputs(inputs)[0][0], run_reference(compilation.program.model, inputs)[0]


def mlp(net, x, *sizes):
    for inputs, outputs in pairwise(sizes[:-1]):
        x = net.Relu(net.dense(x, inputs, outputs))
    return net.dense(x, *sizes[-2:])


def spectrum(net, count=64):
    """Complex values over five decades."""
    values = net.samples(count)["x"]
    return {"x": (values * 10 ** net.random.uniform(-4, 1, (*values.shape[:-1], 1))).astype(np.float32)}


def magnitude(net, x):
    return net.Max(net.Sqrt(net.ReduceSumSquare(x, [2], name="power")), 1e-5)
