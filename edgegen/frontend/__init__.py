"""From an ONNX file to a float graph of primitives."""

from edgegen.frontend.importer import import_model
from edgegen.frontend.loading import load_onnx
from edgegen.frontend.oracle import Oracle
from edgegen.frontend.refusal import Problem, UnsupportedModel
from edgegen.frontend.state import state_suggestions

__all__ = ["Oracle", "Problem", "UnsupportedModel", "import_model", "load_onnx", "state_suggestions"]
