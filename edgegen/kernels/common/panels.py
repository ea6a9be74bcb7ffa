"""Runs a weighted layer a panel of filters at a time, so that its weights are not read from flash for every tile.

A kernel packs its filters in blocks, and left to itself goes through all of them for each tile of pixels. A *panel* is
a few consecutive blocks, which go over all the pixels of a call before the next panel starts. It either stays in the
flash's cache meanwhile, or is *staged*: copied to the arena first.
"""

from collections.abc import Callable
from dataclasses import replace

from edgegen.kernels.common.function import layer_function, pointers_of
from edgegen.kernels.common.kernel import Definition, Kernel, Layer, Panel, Panels
from edgegen.kernels.common.syntax import affine
from edgegen.resources import render

WORD = 4  # bytes


def with_weights(layer: Layer, make: Callable[[Layer], Kernel]) -> Kernel:
    """The layer's kernel, which gets its `weights` as `layer.panels` says."""
    panels = layer.panels
    if panels and panels.blocks and (kernel := _by_panels(layer, panels, make)):
        return kernel
    kernel = make(layer)
    if not kernel.packing:
        return kernel
    weights = kernel.packing.weights
    c_type = f"const {weights.values.dtype}_t *"
    lines = [f"{c_type}const weights = {weights.name};"]
    if panels and not panels.blocks:
        copy = f"copy_words(staging, {weights.name}, {weights.bytes // WORD});"
        pointer = f"{c_type}const weights = ({c_type})staging;"
        lines = [f"if (visit == 0) {copy}" if layer.counts_visits else copy, pointer]
    return replace(kernel, body="\n".join([*lines, kernel.body]), as_made=kernel)


def _by_panels(layer: Layer, panels: Panels, make: Callable[[Layer], Kernel]) -> Kernel | None:
    """None if the code for a panel does not fit its loops, and so is another kernel's, with another packing."""
    packing, loops = panels.packing, []
    weights, item = packing.weights, packing.weights.values.itemsize
    operands = [replace(x, value=None) for x in layer.operands]
    definitions: list[Definition] = [weights]
    filter = channel = offset = scratch_bytes = 0
    for index, (run, blocks) in enumerate(zip(packing.runs, panels.blocks, strict=True)):
        name = f"{layer.name}_panel{index or ''}"
        panel = Layer(name, replace(layer.node, inputs=operands), layer.pitch, Panel(index, blocks))
        kernel = make(panel)
        if not kernel.packing or kernel.packing.weights.digest != weights.digest:
            return None
        scratch_bytes = kernel.scratch_bytes
        function = layer_function(panel, kernel.body, bool(scratch_bytes), weights)
        definitions += [*(each for each in kernel.definitions if each != kernel.packing.weights), function]
        count = run.count // blocks

        def at_panel(pointer: str, start: int, a_panel: int, count: int = count) -> str:
            return affine([(pointer, 1), ("panel", a_panel if count > 1 else 0)], start)

        source = at_panel(weights.name, offset // item, blocks * run.bytes // item)
        arguments = [at_panel("x0", channel, blocks * run.channels)]
        arguments += [at_panel(pointer, filter, blocks * run.filters) for pointer in list(pointers_of(panel))[1:]]
        arguments += ["scratch"] if scratch_bytes else []
        arguments += [f"(const {weights.values.dtype}_t *)staging" if panels.staged else source]
        arguments += ["first", "last"] if layer.by_rows else []
        words = (blocks * run.bytes + packing.slack_bytes) // WORD
        loops.append({"count": count, "source": source, "words": words, "callee": name, "arguments": arguments})
        filter += run.count * run.filters
        channel += run.count * run.channels
        offset += run.count * run.bytes
    body = render("kernels/panels.c", loops=loops, staged=panels.staged, alternates=layer.counts_visits)
    return Kernel(body, tuple(definitions), scratch_bytes, packing)
