"""Quantizes a model into as little flash as is asked for: without dead channels, and with int8 weights."""

from edgegen.flash.budget import Shrunk, quantize_for_flash

__all__ = ["Shrunk", "quantize_for_flash"]
