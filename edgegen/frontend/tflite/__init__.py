"""Turns a .tflite file into an ONNX graph over real numbers, so that the lowerings and the oracle serve both."""

from edgegen.frontend.tflite import control, elementwise, layers, recurrent, shapes
from edgegen.frontend.tflite.conversion import CONVERSIONS, convert
from edgegen.frontend.tflite.file import DamagedFile, is_tflite, read_tflite
