"""More samples for a model whose inputs only trees read.

Training puts each threshold between the samples that reach its split. Users calibrate on those same samples, so none of
them lies near enough to a threshold for rounding to carry it across, as new ones do. Samples that mix the features of
several others come as near as new ones.
"""

import numpy as np

from edgegen.graph import Model
from edgegen.quantize import Recording
from edgegen.search import tuning


def with_mixtures(model: Model, recording: Recording) -> Recording:
    if model.state or not all(port.split_range for port in model.inputs):
        return recording
    random, count = np.random.default_rng(0), max(tuning.MOST_STREAMS - len(recording), 0)
    inputs = []
    for samples in recording.inputs:
        donors = random.integers(len(samples), size=(count, *samples.shape[1:]))
        inputs.append(np.concatenate([samples, np.take_along_axis(samples, donors, axis=0)]))
    return Recording(inputs, ())
