"""One function for each ONNX operator. Importing this package fills the registry."""

from edgegen.frontend.operators import arithmetic, convolution, matrices, normalization, pooling, reductions, shapes

__all__ = ["arithmetic", "convolution", "matrices", "normalization", "pooling", "reductions", "shapes"]
