"""Made-up samples, for a build with no calibration data."""

import numpy as np

from edgegen.graph import Array, Model, Port, Shape, Tensor
from edgegen.primitives import Conv
from edgegen.quantize.calibration import Calibration
from edgegen.quantize.inputs import Range, first_layers, table_lengths

SEED = 0
MOST_SAMPLES, FEWEST_SAMPLES = 32, 8
MACS_TO_SPEND = 1 << 32
# White noise is clipped at this many standard deviations, which then span a declared range.
PEAK = 2.0


def made_up_calibration(model: Model, ranges: dict[str, Range]) -> Calibration:
    random = np.random.default_rng(SEED)
    macs = sum(node.macs for node in model.graph.nodes)
    count = int(np.clip(MACS_TO_SPEND // max(macs, 1), FEWEST_SAMPLES, MOST_SAMPLES))
    inputs, guessed = [], {}
    for port, tensor in model.input_tensors:
        known = ranges.get(port.name) or _range_of_type(model, port, tensor)
        low, high = known or _guessed_range(model, port, tensor)
        if not known:
            guessed[port.name] = float(low.min()), float(high.max())
        noise = _noise(random, count, port.shape)
        samples = (low + high) / 2 + (high - low) / 2 * noise
        is_real = port.dtype.kind == "f" and not table_lengths(model.graph, tensor)
        inputs.append(port.held(samples.astype(np.float32)) if is_real else np.rint(samples))
    return Calibration(inputs, guessed=guessed)


def _range_of_type(model: Model, port: Port, tensor: Tensor) -> Range | None:
    tables = table_lengths(model.graph, tensor)
    if tables or port.dtype.kind == "b":
        return np.array(0), np.array(min(tables, default=2) - 1)
    if port.dtype.kind == "f" or port.dtype.itemsize > 2:
        return None
    return np.array(np.iinfo(port.dtype).min), np.array(np.iinfo(port.dtype).max)


def _guessed_range(model: Model, port: Port, tensor: Tensor) -> Range:
    """A trained first layer gives results of about unit size, so its weights tell the size of its input.

    A standardization in the model tells more, where it has an offset or goes by channel.
    """
    filters = [node.op.weights for node in first_layers(model.graph, tensor) if isinstance(node.op, Conv)]
    norms = np.concatenate([np.zeros(0), *(np.linalg.norm(w.reshape(len(w), -1), axis=1) for w in filters)])
    alive = norms[norms > 1e-6 * norms.max(initial=0)]
    centre, spread = port.standard
    if alive.size and not centre.any() and not spread.ndim:
        spread = 1 / np.median(alive)
    return np.asarray(centre - 2 * PEAK * spread), np.asarray(centre + 2 * PEAK * spread)


def _noise(random: np.random.Generator, count: int, shape: Shape) -> Array:
    """Samples in [-1, 1]: white and smoothed, each with and without an offset."""
    samples = random.standard_normal((count, *shape))
    samples[1::2] = _smoothed(samples[1::2])
    samples = np.clip(samples / PEAK, -1, 1)
    for start, offset in ((2, 0.5), (3, 0.5), (6, -0.5), (7, -0.5)):
        samples[start::8] = samples[start::8] / 2 + offset
    return samples


def _smoothed(samples: Array) -> Array:
    for axis in range(1, samples.ndim):
        width = 5 if samples.shape[axis] >= 8 else 1
        samples = sum((np.roll(samples, step, axis) for step in range(1, width)), samples) / width**0.5
    return samples
