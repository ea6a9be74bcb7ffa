"""Runs generated C: on the host through cffi, under QEMU on a Cortex-M core, a part or RV32, or on a board."""

from edgegen.errors import EdgegenError, listed, quoted
from edgegen.runners.emulator import CORES, EmulatedRunner, core_of
from edgegen.runners.harness import Probe, Runner, Sources
from edgegen.runners.host import HostRunner
from edgegen.runners.riscv import RV32, RiscvRunner
from edgegen.runners.tools import RunFailed
from edgegen.targets.flashes import PARTS

PLACES = ["reference", "host", *CORES, *PARTS, RV32]


def runner_for(where: str, sources: Sources) -> Runner:
    if where == "host":
        return HostRunner(sources)
    if where == RV32:
        return RiscvRunner(sources)
    if where not in CORES and where not in PARTS:
        raise EdgegenError(f"Cannot run on {quoted(where)}. The choices are {listed([*PLACES, 'serial:PORT'])}.")
    return EmulatedRunner(sources, core_of(where))
