"""The attention operators that onnxruntime's optimizers find in transformers."""

from itertools import accumulate

import numpy as np

from edgegen.frontend.builder import Unsupported
from edgegen.frontend.substitutes.rewrite import Rewrite, substitutes
from edgegen.graph.arrays import shape_text

MASKED = -10000.0  # what is added to a hidden score, unless the node says otherwise


@substitutes("Attention")
def attention(r: Rewrite) -> list[str]:
    return self_attention(r, r[0], r[1], mask=3, past=4, score_bias=r[5])


def self_attention(r: Rewrite, x: str, weights: str, *, mask: int, past: int, score_bias: str = "") -> list[str]:
    """With its own projections. `mask` and `past` are the positions of those inputs."""
    r.refuse_if_set("do_rotary", "past_present_share_buffer")
    sizes, length = r.attribute("qkv_hidden_sizes", [r.shape(1)[1] // 3] * 3), r.shape(0)[1]
    projected = _pieces(r, r.plus(r("MatMul", x, weights), r[2]), sizes)
    queries, *new = (_by_head(r, each) for each in projected)
    keys, values = (_after(r, r[past] and r("Gather", r[past], np.array(i)), each) for i, each in enumerate(new))
    total = length + (r.shape(past)[3] if r[past] else 0)
    result = _attended(r, queries, keys, values, sizes[0], _masks(r, mask, length, total), score_bias)
    return [result, r("Concat", r("Unsqueeze", keys, [0]), r("Unsqueeze", values, [0]), axis=0)]


@substitutes("MultiHeadAttention")
def multi_head_attention(r: Rewrite) -> list[str]:
    if len(r.shape(0)) != 3 or not r[2] or r[8] or r[9]:
        raise Unsupported(
            "packed inputs and shared buffers are not supported. Compile the model as it was before optimization"
        )
    (_, length, size), is_by_head = r.shape(0), len(r.shape(1)) == 4
    biases = _pieces(r, r[3], [size, size, r.shape(3)[0] - 2 * size]) if r[3] else [""] * 3
    queries, *new = (r[i] if i and is_by_head else _by_head(r, r.plus(r[i], biases[i])) for i in range(3))
    keys, values = (_after(r, r[6 + index], each) for index, each in enumerate(new))
    total = r.shape(1)[-2] + (r.shape(6)[2] if r[6] else 0)
    return [_attended(r, queries, keys, values, size, _masks(r, 4, length, total), r[5]), keys, values]


@substitutes("RotaryEmbedding")
def rotary_embedding(r: Rewrite) -> str:
    r.refuse_if_set("is_packed_batching")
    shape, positions = r.shape(0), r[1]
    if r.value(1).size == 1:  # that of the first token
        positions = r("Add", positions, np.broadcast_to(np.arange(shape[-2]), (shape[0], shape[-2])))
    heads = shape[1] if len(shape) == 4 else r.attribute("num_heads", 0) or shape[2] // (2 * r.shape(2)[1])
    settings = r.only("interleaved", "rotary_embedding_dim")
    return r("RotaryEmbedding", r[0], r[2], r[3], positions, num_heads=heads, **settings)


def _pieces(r: Rewrite, x: str, sizes: list[int]) -> list[str]:
    return [r("Slice", x, [end - size], [end], [-1]) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _by_head(r: Rewrite, x: str) -> str:
    """From [batch, tokens, features] to [batch, heads, tokens, features of a head]."""
    return r("Transpose", r("Reshape", x, [0, 0, r.attribute("num_heads"), -1]), perm=[0, 2, 1, 3])


def _after(r: Rewrite, past: str, new: str) -> str:
    return r("Concat", past, new, axis=2) if past else new


def _masks(r: Rewrite, index: int, length: int, total: int) -> list[str]:
    """What is added to the scores of `length` queries for `total` keys: for the mask at `index`, and for causality."""
    visible = [_visible(r, index, total)] if r[index] else []
    if r.attribute("unidirectional", 0):
        visible.append(r.name(np.tri(length, total, total - length, bool)))
    return [r("Where", each, 0.0, r.attribute("mask_filter_value", MASKED)) for each in visible]


def _visible(r: Rewrite, index: int, total: int) -> str:
    """A mask has a flag for each key; or where each sequence ends, and perhaps also where each starts."""
    shape, batch = r.shape(index), r.shape(0)[0]
    if len(shape) in (2, 3):
        return r("Greater", r("Reshape", r[index], [shape[0], 1, -1, shape[-1]]), np.array(0, np.int32))
    if shape not in ((batch,), (2 * batch,)):
        raise Unsupported(
            f"a mask of shape {shape_text(shape)} is not supported. Compile the model as it was before optimization"
        )
    bounds, keys = r("Reshape", r[index], [-1, batch, 1, 1, 1]), np.arange(total, dtype=np.int32)
    before_end = r("Less", keys, r("Gather", bounds, np.array(0)))
    if shape == (batch,):
        return before_end
    return r("And", before_end, r("GreaterOrEqual", keys, r("Gather", bounds, np.array(1))))


def _attended(r: Rewrite, queries: str, keys: str, values: str, size: int, masks: list[str], score_bias: str) -> str:
    """`size` is the number of a query's features over all heads."""
    scale = r.attribute("scale", 0.0) or (size / r.attribute("num_heads")) ** -0.5
    scores = r("MatMul", r("Mul", queries, scale), r("Transpose", keys, perm=[0, 1, 3, 2]))
    mixed = r("MatMul", r("Softmax", r.plus(scores, score_bias, *masks)), values)
    return r("Reshape", r("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
