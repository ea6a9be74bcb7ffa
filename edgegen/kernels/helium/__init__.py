"""Kernels for Helium, on the Cortex-M55 and M85.

What has no vector kernel, such as a sum of 64 bits in each lane, goes to the DSP extension, which these cores have too.
"""

from edgegen.kernels import dsp
from edgegen.kernels.helium.conv import conv
from edgegen.kernels.helium.dense import dense
from edgegen.kernels.helium.depthwise import depthwise
from edgegen.kernels.helium.elementwise import elementwise
from edgegen.kernels.helium.patches import conv_on_patches
from edgegen.kernels.helium.pooling import across_vectors, average_pool, max_pool
from edgegen.kernels.helium.rows import matmul, total
from edgegen.kernels.helium.signals import conv_on_signal
from edgegen.kernels.helium.softmax import softmax
from edgegen.kernels.kernel import InstructionSet

_MAKERS = (
    dense,
    conv_on_signal,
    conv_on_patches,
    conv,
    depthwise,
    max_pool,
    average_pool,
    across_vectors,
    total,
    matmul,
    softmax,
    elementwise,
)

SETS = (InstructionSet("HELIUM", f"defined(__ARM_FEATURE_MVE) && {dsp.CONDITION}", (*_MAKERS, *dsp.SETS[0].makers)),)
