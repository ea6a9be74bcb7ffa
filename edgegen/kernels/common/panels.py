"""Runs a weighted layer a panel of filters at a time, so that its weights are not read from flash for every tile.

A kernel packs its filters in blocks, and left to itself goes through all of them for each tile of pixels. A *panel* is
a few consecutive blocks, which go over all the pixels of a call before the next panel starts. It either stays in the
flash's cache meanwhile, or is *staged*: copied to the arena first.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgegen.kernels.common.function import layer_function
from edgegen.kernels.common.kernel import Definition, Kernel, Layer, Panels
from edgegen.kernels.common.syntax import affine
from edgegen.resources import render

WORD = 4  # bytes
SMALL_GROUP_BYTES = 512


def is_cut_between_groups(groups: int, weight_bytes: int) -> bool:
    """Whether a panel is some whole groups of a grouped convolution, rather than some blocks of one group."""
    return groups > 1 and weight_bytes // groups <= SMALL_GROUP_BYTES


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
    packing, weights, groups = panels.packing, panels.packing.weights, panels.packing.groups
    node = replace(layer.node, inputs=[replace(x, value=None) for x in layer.operands])
    item, c_type = weights.values.itemsize, f"const {weights.values.dtype}_t *"
    definitions: list[Definition] = [weights]
    loops: list[dict[str, object]] = []
    # How far the pointers into the input, the result and the weights move, in elements.
    start = np.zeros(3, np.int64)
    a_group = np.array([layer.operands[0].shape[3], layer.result.shape[3], weights.values.size]) // groups
    for panel, count in panels.series:
        part = Layer(f"{layer.name}_panel{len(loops) or ''}", node, layer.pitch, panel)
        kernel = make(part)
        if not kernel.packing or kernel.packing.weights.digest != weights.digest:
            return None
        definitions += [each for each in kernel.definitions if each != kernel.packing.weights]
        definitions.append(layer_function(part, kernel.body, bool(kernel.scratch_bytes), weights))
        run = packing.runs[panel.run]
        a_panel = panel.blocks * np.array([run.channels, run.filters, run.bytes // item])
        x, y, source, *residual = (
            affine(
                [(name, 1), ("group", a_group[i] if groups > 1 else 0), ("panel", a_panel[i] if count > 1 else 0)],
                start[i],
            )
            for name, i in [("x0", 0), ("y", 1), (weights.name, 2), ("x1", 1)][: 2 + len(layer.operands)]
        )
        arguments = [x, *residual, y, *(["scratch"] if kernel.scratch_bytes else [])]
        arguments.append(f"({c_type})staging" if panels.staged else source)
        arguments += ["first", "last"] if layer.by_rows else []
        words = (panel.blocks * run.bytes + packing.slack_bytes) // WORD
        loops.append({"count": count, "source": source, "words": words, "callee": part.name, "arguments": arguments})
        start += count * a_panel
    values = {"groups": groups, "staged": panels.staged, "alternates": layer.counts_visits and groups == 1}
    return Kernel(render("kernels/panels.c", loops=loops, **values), tuple(definitions), kernel.scratch_bytes, packing)
