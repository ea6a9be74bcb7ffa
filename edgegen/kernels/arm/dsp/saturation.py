"""SSAT and USAT for kernels in C, since compilers seldom find them by themselves."""

from edgegen.graph import Format
from edgegen.kernels.arm.assembler import Saturation
from edgegen.kernels.common.kernel import Code
from edgegen.resources import render


def saturating_shift(shift: int, format: Format) -> Code | None:
    """A function that shifts a value right and saturates it to `format`, if one instruction can."""
    saturation = Saturation.of(format)
    if saturation.limits or shift > 31:
        return None
    name = f"{saturation.mnemonic}{saturation.width}_asr{shift}"
    values = {"instruction": saturation.mnemonic, "bits": saturation.width, "shift": shift}
    return Code(name, render("kernels/dsp/saturate.c", name=name, **values))
