"""Puts what the options say about each input into the graph: its range, its type, its layout and its rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgegen.errors import EdgegenError, quoted
from edgegen.graph import Graph, Model, Node, Operation, Port, Tensor, compact
from edgegen.graph.arrays import shape_text, with_rank
from edgegen.options import Options, Range
from edgegen.primitives import Conv, Rearrange, Sum
from edgegen.quantize.inputs import first_layers
from edgegen.quantize.standardization import standardization


def declared_ranges(model: Model, options: Options) -> dict[str, Range]:
    """The ranges of `--input-range` or else of the model, by input name, in ONNX's layout."""
    stated = {port.name: ends for port in model.inputs if (ends := port.split_range or port.stated_range)}
    return {name: (np.array(low), np.array(high)) for name, (low, high) in stated.items()} | options.ranges(
        model.inputs
    )


def adapt_inputs(model: Model, options: Options) -> Model:
    """A copy of `model` with `--input-type` and `--input-layout` in its graph, in front of its inputs.

    Also notes how each input is standardized, before the passes fold that away.
    """
    model = model.copy()
    names, ranges = [port.name for port in model.inputs], declared_ranges(model, options)
    types, channels_last = (options.by_input(option, names) for option in ("input_type", "input_layout"))
    for index, port in enumerate(model.inputs):
        port = replace(port, standard=standardization(model.graph, model.graph.inputs[index]))
        dtype = types.get(port.name, "uint8" if port.dtype == np.uint8 else None)
        if dtype and port.dtype == dtype:  # the model takes these integers itself
            port = replace(port, stored_as=dtype)
        elif dtype:
            port = _scaled(model.graph, index, _as_counts(port, dtype, ranges.get(port.name)))
        elif grid := port.grid:
            offset = np.array(-grid.zero_point * grid.scale)
            port = replace(port, gain=np.array(grid.scale), offset=offset, stored_as=grid.dtype)
            port = _scaled(model.graph, index, port)
        is_fed = options.feed_rows and index == 0
        if port.name in channels_last or (is_fed and _has_channels_first(model.graph, model.graph.inputs[index])):
            port = _channels_last(model.graph, index, port)
        if is_fed:
            port = _fed(port, model.graph.inputs[index])
        model.inputs[index] = port
    return model


def _as_counts(port: Port, dtype: str, ends: Range | None) -> Port:
    """The type's lowest and highest integers stand for the ends of the range."""
    limits = np.iinfo(dtype)
    if not ends:
        raise EdgegenError(
            f"--input-type {dtype} needs --input-range for {quoted(port.name)}: "
            f"the values that {limits.min} and {limits.max} stand for. "
            f"If the model takes the integers themselves, that is {limits.min}:{limits.max}."
        )
    low, high = ends
    gain = np.asarray((high - low) / (limits.max - limits.min))
    offset = low - limits.min * gain
    # A range such as -2:1.99994 is meant to have no offset, and has one only because its digits end.
    return replace(port, gain=gain, offset=np.where(abs(offset) < gain / 100, 0.0, offset), stored_as=dtype)


def _scaled(graph: Graph, index: int, port: Port) -> Port:
    """Turns the caller's integers into real values, with a node that the passes fold into the first layer."""
    offset = port.offset
    # A range such as -2:2 puts zero half a step from the integer 0. A layer that pads with zeros cannot take that
    # offset into its bias, and a pass of its own would round an int16 by as much again. So there it is dropped.
    is_slight = port.stored_as == "int16" and (abs(offset) < 0.51 * port.gain).all()
    if is_slight and any(map(_pads, first_layers(graph, graph.inputs[index]))):
        offset = np.array(0.0)
    _prepend(graph, index, Sum.of(port.gain, bias=offset), Tensor(port.name, port.shape, integer_valued=True))
    return port


def _pads(node: Node) -> bool:
    return isinstance(node.op, Conv) and node.op.window.is_padded(node.inputs[0].shape)


def _has_channels_first(graph: Graph, image: Tensor) -> bool:
    """Whether the first change to its layout is the one that the frontend puts before a convolution."""
    alike, rank = {image}, len(image.shape)
    for node in graph.nodes:
        if not alike.isdisjoint(node.inputs):
            if isinstance(node.op, Rearrange) and node.output.shape != node.inputs[0].shape:
                return rank == 4 and node.op == Rearrange.transpose(node.inputs[0].shape, (0, 2, 3, 1))
            alike.update(node.outputs)
    return False


def _fed(port: Port, stored: Tensor) -> Port:
    if port.time:
        raise EdgegenError(f"{quoted(port.name)} cannot come both by rows and by hops. Leave out --feed-rows.")
    if not stored.has_rows or stored.shape[1] == 1:
        raise EdgegenError(
            f"--feed-rows needs a first input of [1, rows, ...] with its channels last, but {quoted(port.name)} is "
            f"{shape_text(stored.shape)}."
        )
    return replace(port, is_fed=True)


def _channels_last(graph: Graph, index: int, port: Port) -> Port:
    rank = len(port.shape)
    if rank < 3:
        raise EdgegenError(
            f"--input-layout channels-last needs an input of [batch, channels, ...], "
            f"but {quoted(port.name)} is {shape_text(port.shape)}."
        )
    order = (0, *range(2, rank), 1)
    stored = replace(graph.inputs[index], shape=tuple(port.shape[axis] for axis in order))
    _prepend(graph, index, Rearrange.transpose(stored.shape, np.argsort(order).tolist()), stored)
    gain, offset = (compact(with_rank(array, rank).transpose(order)) for array in (port.gain, port.offset))
    return replace(port, order=order, gain=gain, offset=offset)


def _prepend(graph: Graph, index: int, op: Operation, source: Tensor) -> None:
    graph.nodes.insert(0, Node(op, [source], [graph.inputs[index]], (source.name,)))
    graph.inputs[index] = source
