"""Runs generated C: on the host through cffi, or on a Cortex-M core under QEMU."""

from edgegen.errors import EdgegenError, listed, quoted
from edgegen.runners.emulator import CORES, EmulatedRunner
from edgegen.runners.harness import Probe, Runner, Sources
from edgegen.runners.host import HostRunner
from edgegen.runners.tools import RunFailed

PLACES = ["reference", "host", *CORES]

__all__ = ["PLACES", "Probe", "RunFailed", "Runner", "Sources", "runner_for"]


def runner_for(where: str, sources: Sources) -> Runner:
    if where == "host":
        return HostRunner(sources)
    if where not in CORES:
        raise EdgegenError(f"Cannot run on {quoted(where)}. The choices are {listed(PLACES)}.")
    return EmulatedRunner(sources, CORES[where])
