"""edgegen compiles ONNX models to standalone int16 fixed-point C. The names below are its whole Python interface."""

from edgegen.errors import EdgegenError
from edgegen.network import Network, compile
from edgegen.version import __version__

__all__ = ["EdgegenError", "Network", "__version__", "compile"]
