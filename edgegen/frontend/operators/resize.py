"""Resize, one axis at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, floor

import numpy as np

from edgegen.frontend.builder import Builder, Unsupported, Value, check_size, is_integer_valued
from edgegen.frontend.element_types import is_integer
from edgegen.frontend.registry import OnnxNode, axis_in, operator
from edgegen.graph import Array
from edgegen.graph.arrays import resized
from edgegen.primitives import Resample

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Stretch:
    axis: int
    size: int
    length: int  # of the result
    scale: float
    region: tuple[float, float]  # the part of the axis that tf_crop_and_resize takes


@operator("Resize", "Upsample", limits="constant scales or sizes")
def resize(b: Builder, node: OnnxNode) -> Value:
    x, stretches = node[0], _stretches(node)
    lengths = {stretch.axis: stretch.length for stretch in stretches}
    check_size(b.result_name, tuple(lengths.get(axis, size) for axis, size in enumerate(x.shape)))
    modes = {"nearest": _nearest, "linear": _blended, "bilinear": _blended, "cubic": _blended}
    outside = np.array(False)
    # What shrinks goes first, and columns before rows, since whole rows are the cheapest to copy.
    for stretch in sorted(stretches, key=lambda each: (each.length > each.size, -each.axis)):
        positions = _positions(node, stretch)
        if stretch.length != stretch.size or stretch.scale != 1 or stretch.region != (0, 1):
            x = node.choice("mode", modes)(b, node, x, stretch, positions)
        if stretch.region != (0, 1):
            beyond = (positions < 0) | (positions > stretch.size - 1)
            outside = outside | beyond.reshape(resized((1,) * len(x.shape), stretch.axis, -1))
    if is_integer(node.result_type) and not is_integer_valued(x):  # as in a quantized model
        x = b.step("trunc", x)
    return b.select(outside, np.array(node.attribute("extrapolation_value", 0.0)), x)


def _stretches(node: OnnxNode) -> list[_Stretch]:
    shape, is_old = node[0].shape, node.opset < 11
    axes = [axis_in(axis, len(shape)) for axis in node.attribute("axes") or range(len(shape))]
    sizes = [shape[axis] for axis in axes]
    regions = [(0.0, 1.0)] * len(axes)
    if node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize" and (roi := node.setting("roi", 1)):
        regions = list(zip(roi[: len(axes)], roi[len(axes) :], strict=True))
    if lengths := node.setting("sizes", 3):
        scales = [length / size for length, size in zip(lengths, sizes, strict=True)]
        policies = {"stretch": None, "not_larger": min(scales), "not_smaller": max(scales)}
        if common := node.choice("keep_aspect_ratio_policy", policies, "stretch"):
            scales, lengths = [common] * len(axes), [floor(common * size + 0.5) for size in sizes]
    else:
        scales = node.setting("scales", 1 if is_old else 2)
        lengths = [int(np.float32(scale) * np.float32(size)) for scale, size in zip(scales, sizes, strict=True)]
    if min(lengths) < 1:
        raise Unsupported("its result would be empty. Check the input's shape")
    return [_Stretch(*values) for values in zip(axes, sizes, lengths, scales, regions, strict=True)]


def _positions(node: OnnxNode, stretch: _Stretch) -> Array:
    """Where each element of the result lies in the input. In float32, which decides the ties as onnxruntime does."""
    size, length, scale, (start, end) = stretch.size, stretch.length, np.float32(stretch.scale), stretch.region
    index, last = np.arange(length, dtype=np.float32), max(length - 1, 1)
    centred = (index + 0.5) / scale - 0.5
    cropped = start * (size - 1) + index * (end - start) * (size - 1) / last
    transformations = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + size / 2 * (1 - length / (stretch.scale * size)),
        "pytorch_half_pixel": centred if length > 1 else np.zeros(1),
        "align_corners": index * (size - 1) / last,
        "asymmetric": index / scale,
        "tf_half_pixel_for_nn": (index + 0.5) / scale,
        "tf_crop_and_resize": cropped if length > 1 else index + (start + end) * (size - 1) / 2,
    }
    return node.choice("coordinate_transformation_mode", transformations, "asymmetric").astype(np.float64)


def _nearest(b: Builder, node: OnnxNode, x: Value, stretch: _Stretch, positions: Array) -> Value:
    rounding = node.choice("nearest_mode", _ROUNDINGS, "ceil" if stretch.scale < 1 else "floor")
    return b.gather(x, stretch.axis, np.clip(rounding(positions), 0, stretch.size - 1).astype(np.int64))


def _blended(b: Builder, node: OnnxNode, x: Value, stretch: _Stretch, positions: Array) -> Value:
    is_cubic = node.attribute("mode") == "cubic"
    sharpness = min(stretch.scale, 1) if node.attribute("antialias") else 1
    radius = ceil((2 if is_cubic else 1) / sharpness)
    indices = np.floor(positions).astype(np.int64)[:, None] + np.arange(1 - radius, radius + 1)
    distances = np.abs(indices - positions[:, None]) * sharpness
    weights = _cubic(distances, node.attribute("cubic_coeff_a")) if is_cubic else np.maximum(1 - distances, 0)
    if node.attribute("exclude_outside"):
        weights = weights * ((indices >= 0) & (indices < stretch.size))
    weights = np.nan_to_num(weights / weights.sum(axis=1, keepdims=True))
    return b.apply(Resample(stretch.axis, np.clip(indices, 0, stretch.size - 1), weights), x)


def _cubic(t: Array, a: float) -> Array:
    return np.select([t <= 1, t < 2], [((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)])
