"""From an ONNX or .tflite file to a float graph of primitives."""

from edgegen.frontend.importer import import_model
from edgegen.frontend.loading import load_model
from edgegen.frontend.oracle import Oracle
from edgegen.frontend.refusal import Problem, UnsupportedModel
from edgegen.frontend.source import Source
from edgegen.frontend.state import state_suggestions
