"""Writes operators that ONNX lacks, or that work on quantized integers, in terms of standard float ones.

They come from onnxruntime's optimizer and quantizers, and from tf2onnx. The walker asks for a node's substitute when
it reaches that node, so the shapes are known, and whatever goes wrong is reported under the file's own node.
"""

from edgegen.frontend.substitutes import attention, fused, quantized
from edgegen.frontend.substitutes.quantized import unsubstituted
from edgegen.frontend.substitutes.rewrite import OPSETS, SUBSTITUTES, Rewrite, Substitute, substitute_graph
