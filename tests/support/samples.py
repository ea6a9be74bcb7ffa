"""Loads data for an interface, without compiling a model."""

import numpy as np
import pytest

from edgegen.data import load_samples
from edgegen.errors import EdgegenError
from edgegen.graph import Model, Port
from edgegen.options import Options


def load(data, shapes, dtype=np.float32, state=(), calibration=None, **options):
    """`shapes` is that of the one input, x, or a shape by each name. `state` names those that are carried."""
    shapes = shapes if isinstance(shapes, dict) else {"x": shapes}
    ports = {name: Port(name, shape, np.dtype(dtype)) for name, shape in shapes.items()}
    carried = [(port, port) for port in map(ports.pop, state)]
    return load_samples(data, Model(None, list(ports.values()), [], carried), Options.parse(**options), calibration)


def refusal(*arguments, **options):
    with pytest.raises(EdgegenError) as caught:
        load(*arguments, **options)
    return str(caught.value)
