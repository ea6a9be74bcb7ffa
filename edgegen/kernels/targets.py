"""The instruction sets that have kernels, and the targets that are made of them."""

from dataclasses import dataclass

from edgegen.errors import EdgegenError, listed, quoted
from edgegen.kernels.kernel import KernelMaker
from edgegen.kernels.portable import portable_kernel


@dataclass(frozen=True)
class InstructionSet:
    name: str  # in capitals, as part of a macro
    condition: str  # on the compiler's own macros
    makers: tuple[KernelMaker, ...]  # the first that has a kernel for a layer is taken


@dataclass(frozen=True)
class Target:
    """The compiler takes the first instruction set whose condition holds. The last is the portable one."""

    name: str
    instruction_sets: tuple[InstructionSet, ...]
    core: str  # where it is profiled by default


PORTABLE = InstructionSet("PORTABLE", "1", (portable_kernel,))

TARGETS = {
    target.name: target
    for target in [
        Target("cortex-m", (PORTABLE,), "cortex-m4"),
        Target("cortex-m0", (PORTABLE,), "cortex-m0"),
        Target("cortex-m3", (PORTABLE,), "cortex-m3"),
        Target("cortex-m4", (PORTABLE,), "cortex-m4"),
        Target("cortex-m7", (PORTABLE,), "cortex-m7"),
        Target("cortex-m33", (PORTABLE,), "cortex-m33"),
        Target("cortex-m55", (PORTABLE,), "cortex-m55"),
        Target("cortex-m85", (PORTABLE,), "cortex-m55"),
        Target("host", (PORTABLE,), "host"),
        Target("cortex-a", (PORTABLE,), "host"),
        Target("portable", (PORTABLE,), "host"),
    ]
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise EdgegenError(f"There is no target {quoted(name)}. The targets are {listed(TARGETS)}.")
    return TARGETS[name]
