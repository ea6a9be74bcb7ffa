"""From a float graph and samples to an integer graph that no input can overflow."""

from edgegen.quantize.calibrated import calibrate
from edgegen.quantize.calibration import Calibration
from edgegen.quantize.inputs import adapt_inputs, declared_ranges
from edgegen.quantize.quantizer import Quantized, quantize
from edgegen.quantize.reference import Saturations, run_reference
from edgegen.quantize.synthetic import made_up_calibration
from edgegen.quantize.weight_budget import choose_precision

__all__ = [
    "Calibration",
    "Quantized",
    "Saturations",
    "adapt_inputs",
    "calibrate",
    "choose_precision",
    "declared_ranges",
    "made_up_calibration",
    "quantize",
    "run_reference",
]
