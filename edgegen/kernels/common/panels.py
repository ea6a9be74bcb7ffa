"""Runs a weighted layer a panel of filters at a time, so that its weights are not read from flash for every tile.

A kernel packs its filters in blocks, and left to itself goes through all of them for each tile of pixels. A *panel* is
a few consecutive blocks, which go over all the pixels of a call before the next panel starts. It either stays in the
flash's cache meanwhile, or is *staged*: copied to the arena first.
"""

from collections.abc import Callable
from dataclasses import replace

from edgegen.kernels.common.blocks import WORD
from edgegen.kernels.common.function import LayerFunction, pointers_of
from edgegen.kernels.common.kernel import Definition, Kernel, Layer, Packing, Panels
from edgegen.kernels.common.syntax import address
from edgegen.resources import render


class PanelsDoNotFit(Exception):
    """A panel's code would need another tile than the whole layer's, and so other constants. Choose other panels."""

    def __init__(self, panels: Panels) -> None:
        self.panels = panels


def with_weights(layer: Layer, make: Callable[[Layer], Kernel]) -> Kernel:
    """The layer's kernel, which gets its `weights` as `layer.panels` says."""
    panels, kernel = layer.panels, make(layer)
    if panels and panels.blocks:
        return _by_panels(layer, panels, make, kernel)
    if not kernel.packing:
        return kernel
    packing, weights = kernel.packing, kernel.packing.weights
    lines = _pointers(packing, weights.name)
    if panels:
        copy = _staged(packing, weights.name, packing.staged_bytes)
        pointers = _pointers(packing, f"(const {weights.values.dtype}_t *)staging")
        lines = [f"if (visit == 0) {{\n    {copy}\n}}" if layer.counts_visits else copy, *pointers]
    return replace(kernel, body="\n".join([*lines, kernel.body]), as_made=kernel)


def without_packing(kernel: Kernel) -> Kernel:
    """The same kernel, which always reads all its weights straight from flash."""
    if not (packing := kernel.packing):
        return kernel
    return replace(kernel, body="\n".join([*_pointers(packing, packing.weights.name), kernel.body]), packing=None)


def _pointers(packing: Packing, weights: str) -> list[str]:
    arrays = [("weights", packing.weights, weights), *((name, each, each.name) for name, each in packing.by_filter)]
    return [f"const {array.values.dtype}_t *const {name} = {address};" for name, array, address in arrays]


def _staged(packing: Packing, source: str, size: int) -> str:
    """The statement that copies `size` bytes to the arena."""
    if packing.is_plain:
        return f"(void)memcpy(staging, {source}, {size}u);"
    return f"copy_words(staging, {source}, {size // WORD});"


def _by_panels(layer: Layer, panels: Panels, make: Callable[[Layer], Kernel], whole: Kernel) -> Kernel:
    packing, weights, groups = panels.packing, panels.packing.weights, panels.packing.groups
    node = replace(layer.node, inputs=[replace(x, value=None) for x in layer.operands])
    by_filter = [array for _, array in packing.by_filter]
    definitions: list[Definition] = [weights, *by_filter]
    loops: list[dict[str, object]] = []
    # By pointer, in its own elements: how far it moves for each group, and where the next panel starts.
    sizes = {"x0": layer.operands[0].shape[3], "y": layer.result.shape[3], weights.name: weights.values.size}
    a_group = {pointer: size // groups if groups > 1 else 0 for pointer, size in sizes.items()}
    starts = dict.fromkeys(sizes, 0)
    for panel, count in panels.series:
        part = Layer(f"{layer.name}_panel{len(loops) or ''}", node, layer.pitch, panel)
        kernel, run = make(part), packing.runs[panel.run]
        if not kernel.packing or kernel.packing.weights.digest != weights.digest:
            raise PanelsDoNotFit(panels)
        if (kernel.packing.runs, kernel.scratch_bytes) != (packing.runs, whole.scratch_bytes):
            raise PanelsDoNotFit(panels)
        own = [kernel.packing.weights, *(array for _, array in kernel.packing.by_filter)]
        definitions += [each for each in kernel.definitions if each not in own]
        function = LayerFunction(part, kernel.scratch_bytes, packing)
        definitions.append(function.definition(kernel.body))
        a_block = {"x0": run.channels, "y": run.filters, weights.name: run.stored_bytes // weights.values.itemsize}
        offsets = {}
        for pointer, step in a_block.items():
            terms = [("group", a_group[pointer]), ("panel", panel.blocks * step if count > 1 else 0)]
            offsets[pointer] = terms, starts[pointer]
            starts[pointer] += count * panel.blocks * step
        offsets |= dict.fromkeys(["x1", *(array.name for array in by_filter)], offsets["y"])
        at = {pointer: address(pointer, terms, start) for pointer, (terms, start) in offsets.items()}
        arguments = {pointer: at[pointer] for pointer in pointers_of(part)}
        arguments |= {name: at[array.name] for name, array in packing.by_filter}
        arguments["weights"] = f"(const {weights.values.dtype}_t *)staging" if panels.staged else at[weights.name]
        stage = _staged(packing, at[weights.name], panel.blocks * run.staged_bytes + packing.slack_bytes)
        loops.append({"count": count, "stage": stage, "call": function.call(**arguments)})
    values = {"groups": groups, "staged": panels.staged, "alternates": layer.counts_visits and groups == 1}
    return Kernel(render("kernels/panels.c", loops=loops, **values), tuple(definitions), whole.scratch_bytes, packing)
