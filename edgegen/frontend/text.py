"""Tensors of text, such as a classifier's labels. Each is lowered as indices into a list of names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from edgegen.frontend.builder import Unsupported, Value
from edgegen.graph import Array

Names = tuple[str, ...]

INDEX = np.dtype(np.int64)
# These only move the elements of their first input, or of all inputs for Concat.
_MOVES = {
    "ArrayFeatureExtractor",
    "Concat",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Unsqueeze",
}


@dataclass(frozen=True)
class Text:
    indices: Value
    names: Names

    @staticmethod
    def of(texts: Array) -> Text:
        """The names are in the order in which they first come."""
        positions: dict[str, int] = {}
        indices = [positions.setdefault(str(text), len(positions)) for text in texts.flat]
        return Text(np.array(indices, INDEX).reshape(texts.shape), tuple(positions))


def is_text(array: Array) -> bool:
    return array.dtype.kind in "OSU"


def is_text_cast(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and any(a.name == "to" and a.i == onnx.TensorProto.STRING for a in node.attribute)


def score_names(graph: onnx.GraphProto) -> dict[str, Names]:
    """The classes of the scores that each ZipMap gives, where they are text."""
    maps = (node for node in graph.node if node.op_type == "ZipMap")
    return {
        name: tuple(text.decode(errors="replace") for text in attribute.strings)
        for node in maps
        for attribute in node.attribute
        for name in node.output
        if attribute.strings
    }


def moved_names(node: onnx.NodeProto, known: Mapping[str, Names]) -> Names | None:
    """Those of the node's result, if it passes text on."""
    if not (lists := {known[name] for name in node.input if name in known}) or node.op_type in ("Shape", "Size"):
        return None
    if not (node.op_type in _MOVES or is_text_cast(node)) or len(lists) > 1:
        raise Unsupported("it computes with text, which can only be passed on as a class's name. Use integer labels")
    return lists.pop()
