"""Kernels for Helium, on the Cortex-M55 and M85."""

from functools import partial

from edgegen.kernels.helium.conv import conv
from edgegen.kernels.helium.depthwise import depthwise
from edgegen.kernels.helium.pooling import across_vectors, average_pool, max_pool
from edgegen.kernels.kernel import InstructionSet
from edgegen.kernels.portable import portable_kernel
from edgegen.kernels.thumb import USABLE
from edgegen.kernels.thumb.assembly import Assembly
from edgegen.kernels.thumb.conv import conv as scalar_conv

_MAKERS = (
    conv,
    depthwise,
    partial(scalar_conv, assembly=Assembly),  # a lane has no room for a cut depthwise sum
    max_pool,
    average_pool,
    across_vectors,
    portable_kernel,
)

SETS = (InstructionSet("HELIUM", f"{USABLE} && defined(__ARM_FEATURE_MVE)", _MAKERS),)
