"""Kernels for the vector units of application processors.

Each is written once, on the few operations that `runtime_c/vector/plain_lanes.h` defines in plain C and the other
`*_lanes.h` in intrinsics. So all instruction sets read the same constants, and a file holds its weights once.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from edgegen import primitives
from edgegen.kernels.common.kernel import Code, InstructionSet, Kernel, Layer
from edgegen.kernels.common.runtime import helpers_used_by
from edgegen.kernels.portable import portable_kernel
from edgegen.kernels.vector import channelwise, convolution
from edgegen.targets.costs import VECTOR

_KERNELS: dict[type, Callable[[Layer, Any], Kernel | None]] = {
    primitives.IntAveragePool: channelwise.average_pool,
    primitives.IntConv: lambda layer, op: channelwise.depthwise(layer, op) or convolution.conv(layer, op),
    primitives.IntSum: channelwise.weighted_sum,
    primitives.IntTotal: channelwise.total,
    primitives.MaxPool: channelwise.max_pool,
}


@lru_cache(maxsize=1)  # the sets ask for one layer in turn, and packing its weights takes time and memory
def _on_lanes(layer: Layer) -> Kernel | None:
    make = _KERNELS.get(type(layer.node.op))
    return make(layer, layer.node.op) if make and layer.result.format.dtype == "int16" else None


def _instruction_set(name: str, condition: str, lanes: str, *headers: str) -> InstructionSet:
    def vector_kernel(layer: Layer) -> Kernel | None:
        operations: Code = helpers_used_by(lanes)[-1]
        kernel = _on_lanes(layer)
        return kernel and replace(kernel, definitions=(operations, *kernel.definitions))

    return InstructionSet(name, condition, (vector_kernel, partial(portable_kernel, costs=VECTOR)), headers)


_X86 = "defined(__GNUC__) && defined(__AVX2__)"
AVX512 = _instruction_set(
    "AVX512", f"{_X86} && defined(__AVX512BW__) && defined(__AVX512VNNI__)", "avx512_lanes", "immintrin.h"
)
AVX2 = _instruction_set("AVX2", _X86, "avx2_lanes", "immintrin.h")
SSE2 = _instruction_set("SSE2", "defined(__GNUC__) && defined(__SSE2__)", "sse2_lanes", "emmintrin.h")
NEON = _instruction_set(
    "NEON", "defined(__GNUC__) && defined(__ARM_NEON) && !defined(__ARM_BIG_ENDIAN)", "neon_lanes", "arm_neon.h"
)
PLAIN = _instruction_set("PORTABLE", "1", "plain_lanes")
