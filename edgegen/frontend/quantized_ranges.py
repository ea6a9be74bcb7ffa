"""The ranges that a quantized ONNX file states, in the scales and zero points of its QuantizeLinear nodes."""

from collections import defaultdict
from functools import cache

import numpy as np
import onnx

from edgegen.frontend.ordering import names_read, subgraphs
from edgegen.frontend.source import Source
from edgegen.graph import Grid

# Operators whose results lie within the range of their operands
_MOVES = {
    *("Cast", "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Pad"),
    *("Reshape", "Resize", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
# Operators whose results need no range of their own, once their operands have one
_BOUNDED = {
    *("ArgMax", "ArgMin", "ArrayFeatureExtractor", "AveragePool", "Clip", "DequantizeLinear", "GlobalAveragePool"),
    *("GlobalMaxPool", "NhwcMaxPool", "Normalizer", "QGemm", "QuantizeLinear", "ReduceMax", "ReduceMean", "Relu"),
    *("Sigmoid", "Softmax", "Tanh", "ZipMap", *_MOVES),
}
_ENDS_OF_A_LAYER = {"Add", "BatchNormalization", "Clip", "Relu", *_MOVES}  # which quantizers leave with the layer
LONGEST_CHAIN = 8  # of such operators before a QuantizeLinear


def with_stated_ranges(proto: onnx.ModelProto) -> Source:
    """A file that is quantized throughout needs no calibration, as a .tflite one does not."""
    graph = proto.graph
    if not any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in graph.node):
        return Source(proto)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: a.t for n in graph.node if n.op_type == "Constant" and n.output for a in n.attribute}
    readers, outputs = defaultdict[str, list[onnx.NodeProto]](list), {value.name for value in graph.output}
    inputs = [value for value in graph.input if value.name not in constants]
    activations, computing = {value.name for value in inputs}, []
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and (read := activations.intersection(names_read(node))):
            activations.update(node.output)
            computing.append(node)
            for name in read:
                readers[name].append(node)

    @cache
    def grids(name: str, through_layers: bool, depth: int = 0) -> frozenset[Grid | None]:
        """Those that the tensor's values go on to. None stands for a reader that takes them unquantized."""
        found: set[Grid | None] = {None} if name in outputs else set()
        for node in readers[name]:
            if node.op_type == "QuantizeLinear":
                found.add(_grid(node, constants))
            elif node.op_type in (_ENDS_OF_A_LAYER if through_layers else _MOVES) and depth < LONGEST_CHAIN:
                found.update(*(grids(output, through_layers, depth + 1) for output in node.output))
            else:
                found.add(None)
        return frozenset(found)

    def has_range(node: onnx.NodeProto) -> bool:
        if node.op_type in _BOUNDED or node.op_type.startswith("QLinear"):
            return True
        return not any(subgraphs(node)) and all(None not in grids(name, True) for name in node.output)

    ranges = {}
    for value in inputs:
        if value.type.tensor_type.elem_type in (onnx.TensorProto.INT8, onnx.TensorProto.UINT8):
            continue  # its type is its range
        if None in (found := grids(value.name, False)) or not found:
            return Source(proto)
        lows, highs = zip(*(grid.real_range for grid in found if grid), strict=True)
        ranges[value.name] = min(lows), max(highs)
    return Source(proto, ranges=ranges, states_ranges=all(map(has_range, computing)))


def _grid(quantizer: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> Grid | None:
    """None unless the QuantizeLinear has one constant scale and zero point, of 8 or 16 bits."""
    try:
        scale, *zero = (onnx.numpy_helper.to_array(constants[name]) for name in quantizer.input[1:] if name)
        target = next((each.i for each in quantizer.attribute if each.name == "output_dtype"), 0)
        zero_point = (
            zero[0] if zero else np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(target or onnx.TensorProto.UINT8))
        )
        grid = Grid(zero_point.dtype.name, float(scale.item()), int(zero_point.item()))
    except (LookupError, ValueError, TypeError):  # the lowering says what is wrong, if anything is
        return None
    return grid if grid.dtype in ("int8", "uint8", "int16", "uint16") and 0 < grid.scale < np.inf else None
