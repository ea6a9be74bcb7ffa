"""edgegen compiles ONNX models to standalone int16 fixed-point C. The names below are its whole Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgegen.errors import EdgegenError
from edgegen.version import __version__

if TYPE_CHECKING:
    from edgegen.network import Network, compile

__all__ = ["EdgegenError", "Network", "__version__", "compile"]


def __getattr__(name: str) -> Any:
    """The compiler takes most of a second to import, which `edgegen --help` should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'edgegen' has no attribute {name!r}")
    return getattr(import_module("edgegen.network"), name)


def __dir__() -> list[str]:
    return __all__
