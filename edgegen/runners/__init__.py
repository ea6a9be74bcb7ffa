"""Runs generated C: on the host through cffi, or on a Cortex-M core or part under QEMU."""

from edgegen.errors import EdgegenError, listed, quoted
from edgegen.runners.emulator import CORES, EmulatedRunner, core_of
from edgegen.runners.harness import Probe, Runner, Sources
from edgegen.runners.host import HostRunner
from edgegen.runners.parts import PARTS
from edgegen.runners.tools import RunFailed

PLACES = ["reference", "host", *CORES, *PARTS]

__all__ = ["PLACES", "Probe", "RunFailed", "Runner", "Sources", "runner_for"]


def runner_for(where: str, sources: Sources) -> Runner:
    if where == "host":
        return HostRunner(sources)
    if where not in CORES and where not in PARTS:
        raise EdgegenError(f"Cannot run on {quoted(where)}. The choices are {listed(PLACES)}.")
    return EmulatedRunner(sources, core_of(where))
