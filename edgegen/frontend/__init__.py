"""From an ONNX file to a float graph of primitives."""

from edgegen.frontend.importer import import_model
from edgegen.frontend.loading import load_onnx
from edgegen.frontend.oracle import Oracle

__all__ = ["Oracle", "import_model", "load_onnx"]
