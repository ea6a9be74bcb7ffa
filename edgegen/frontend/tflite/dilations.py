"""Puts a dilated convolution together again.

With a free batch the converter leaves it as TensorFlow computes it, in which a 1-D one also gains and loses an axis:

    SPACE_TO_BATCH_ND, [EXPAND_DIMS], CONV_2D, [RESHAPE], BATCH_TO_SPACE_ND

As one convolution it needs no copies, and can be streamed.
"""

from dataclasses import replace

from edgegen.frontend.tflite.conversion import RESHAPES
from edgegen.frontend.tflite.file import FileOperator, Subgraph

VALID = 1  # the schema's number for no padding
BLOCKS, PADDING, CROPS = 3, 4, 5  # the inputs that the convolution gains
_STEPS = ("StrideH", "StrideW", "DilationHFactor", "DilationWFactor")


def with_dilations_fused(graph: Subgraph) -> Subgraph:
    replaced: dict[FileOperator, list[FileOperator]] = {}
    for operator in graph.operators:
        if operator.kind == "SPACE_TO_BATCH_ND" and (fused := _fused(chain := _chain(graph, operator))):
            replaced |= {each: [] for each in chain} | {chain[-1]: [fused]}
    return replace(graph, operators=[new for old in graph.operators for new in replaced.get(old, [old])])


def _chain(graph: Subgraph, first: FileOperator) -> list[FileOperator]:
    """The operators from `first` on of which each is the only reader of the last, up to a BATCH_TO_SPACE_ND."""
    chain = [first]
    while len(chain) < 5 and chain[-1].kind != "BATCH_TO_SPACE_ND" and len(chain[-1].outputs) == 1:
        readers = graph.readers[result := chain[-1].outputs[0]]
        if len(readers) != 1 or result in graph.outputs or readers[0].inputs[0] is not result:
            break
        chain.append(readers[0])
    return chain


def _fused(chain: list[FileOperator]) -> FileOperator | None:
    first, *middle, last = chain if len(chain) > 1 else chain * 2
    layers = [each for each in middle if each.kind not in RESHAPES]
    if last.kind != "BATCH_TO_SPACE_ND" or len(layers) != 1 or len(first.inputs) != 3 or len(last.inputs) != 3:
        return None
    conv, (x, blocks, padding), (_, same_blocks, crops) = layers[0], first.inputs, last.inputs
    is_plain = conv.options.get("Padding") == VALID and all(conv.options.get(name, 1) == 1 for name in _STEPS)
    if conv.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D") or not is_plain or len(conv.inputs) < 2:
        return None
    if not (blocks and blocks.equals(same_blocks)) or (blocks.shape, len(middle)) not in (((2,), 1), ((1,), 3)):
        return None
    weights, bias = [*conv.inputs, None][1:3]
    return replace(conv, inputs=[x, weights, bias, blocks, padding, crops], outputs=last.outputs)
