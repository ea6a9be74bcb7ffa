"""Kernels that call other kernels of the same instruction set, and so serve every set."""

from collections.abc import Callable
from dataclasses import replace

from edgegen.kernels.common.function import layer_function, pointers_of
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.common.syntax import address, affine, element_type
from edgegen.primitives import ScaledPool, Spectrogram
from edgegen.resources import render


def for_each_image(layer: Layer, kernel_of: Callable[[Layer], Kernel]) -> Kernel | None:
    if not layer.node.access.per_image or layer.result.shape[0] == 1:
        return None
    *inputs, result = (replace(x, shape=(1, *x.shape[1:]), value=None) for x in [*layer.operands, layer.result])
    image = replace(layer, name=f"{layer.name}_image", node=replace(layer.node, inputs=inputs, outputs=[result]))
    kernel = kernel_of(image)
    function = layer_function(image, kernel.body, bool(kernel.scratch_bytes))
    arguments = [address(name, [("image", x.size)]) for name, x in pointers_of(image).items()]
    if kernel.scratch_bytes:
        arguments.append("scratch")
    if layer.staging_bytes:
        arguments.append("staging")
    if layer.counts_visits:
        arguments.append(affine([("visit", layer.result.shape[0]), ("image", 1)]))
    arguments += ["0", str(result.shape[1])]
    body = render("kernels/images.c", count=layer.result.shape[0], function=function.name, arguments=arguments)
    return Kernel(body, (*kernel.definitions, function), kernel.scratch_bytes, kernel.packing)


def scaled_pool(layer: Layer, kernel_of: Callable[[Layer], Kernel]) -> Kernel | None:
    if not isinstance(op := layer.node.op, ScaledPool):
        return None
    halves = [replace(layer, name=f"{layer.name}_{node.op.name}", node=node) for node in op.halves(layer.node)]
    kernels = [kernel_of(half) for half in halves]
    scratch_bytes, rows, x = max(kernel.scratch_bytes for kernel in kernels), op.window.rows, layer.operands[0]
    pool, scale = (layer_function(half, k.body, bool(scratch_bytes)) for half, k in zip(halves, kernels, strict=True))
    body = render(
        "kernels/scaled_pool.c",
        pool=pool.name,
        scale=scale.name,
        start=lambda row: affine([(row, rows.stride)], -rows.before),
        height=x.shape[1],
        x_row=x.size // x.shape[1],
        y_row=layer.result.size // layer.result.shape[1],
        y_type=element_type(layer.result.format),
        scratch="scratch, " if scratch_bytes else "",
    )
    return Kernel(body, (*kernels[0].definitions, pool, *kernels[1].definitions, scale), scratch_bytes)


def spectrogram(layer: Layer, kernel_of: Callable[[Layer], Kernel]) -> Kernel | None:
    if not isinstance(op := layer.node.op, Spectrogram):
        return None
    halves = [replace(layer, name=f"{layer.name}_{node.op.name}", node=node) for node in op.halves(layer.node)]
    kernels = [kernel_of(half) for half in halves]
    transform, magnitude = (
        layer_function(half, kernel.body, bool(kernel.scratch_bytes))
        for half, kernel in zip(halves, kernels, strict=True)
    )
    spectrum_bytes = halves[0].result.row_bytes
    body = render(
        "kernels/spectrogram.c",
        transform=transform.name,
        magnitude=magnitude.name,
        hop=op.transform.window.rows.stride * layer.operands[0].shape[3],
        features=layer.result.shape[3],
        spectrum_items=spectrum_bytes // 2,
        has_scratch=bool(kernels[0].scratch_bytes),
    )
    definitions = *kernels[0].definitions, transform, *kernels[1].definitions, magnitude
    return Kernel(body, definitions, spectrum_bytes + kernels[0].scratch_bytes)


COMPOSITES = (for_each_image, scaled_pool, spectrogram)
