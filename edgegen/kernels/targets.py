"""The targets, each of which is a list of instruction sets."""

from dataclasses import dataclass

from edgegen.errors import EdgegenError, listed, quoted
from edgegen.kernels import dsp, helium, thumb, vector
from edgegen.kernels.kernel import InstructionSet
from edgegen.kernels.portable import PORTABLE


@dataclass(frozen=True)
class Target:
    """The compiler takes the first instruction set whose condition holds. The last is the portable one."""

    name: str
    instruction_sets: tuple[InstructionSet, ...]
    core: str  # where it is profiled by default
    strip_pixels: int = 6  # the fewest that a call must get for its kernel to run at full speed


TARGETS = {
    target.name: target
    for target in [
        Target("cortex-m", (*helium.SETS, *dsp.SETS, *thumb.V7M_SETS, *thumb.V6M_SETS, PORTABLE), "cortex-m4"),
        Target("cortex-m0", (*thumb.V6M_SETS, PORTABLE), "cortex-m0"),
        Target("cortex-m3", (*thumb.V7M_SETS, PORTABLE), "cortex-m3"),
        Target("cortex-m4", (*dsp.SETS, PORTABLE), "cortex-m4"),
        Target("cortex-m7", (*dsp.SETS, PORTABLE), "cortex-m7"),
        Target("cortex-m33", (*dsp.SETS, PORTABLE), "cortex-m33"),
        Target("cortex-m55", (*helium.SETS, PORTABLE), "cortex-m55"),
        Target("cortex-m85", (*helium.SETS, PORTABLE), "cortex-m55"),
        Target("host", vector.HOST_SETS, "host", strip_pixels=96),
        Target("cortex-a", vector.CORTEX_A_SETS, "host", strip_pixels=96),
        Target("portable", (PORTABLE,), "host"),
    ]
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise EdgegenError(f"There is no target {quoted(name)}. The targets are {listed(TARGETS)}.")
    return TARGETS[name]
