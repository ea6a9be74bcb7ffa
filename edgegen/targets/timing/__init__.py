"""How long each core takes over its instructions. The meter counts by this, and kernels are ordered by it."""

from edgegen.targets.timing.cortex_m7 import CortexM7
from edgegen.targets.timing.cycle_models import CortexM0, CortexM3, CortexM4, CortexM55, Cv32e40p, CycleModel
from edgegen.targets.timing.instructions import Disassembled, Kind

CYCLE_MODELS: dict[str, type[CycleModel]] = {
    "cortex-m0": CortexM0,
    "cortex-m3": CortexM3,
    "cortex-m4": CortexM4,
    "cortex-m7": CortexM7,
    "cortex-m33": CortexM4,  # which has no model of its own
    "cortex-m55": CortexM55,
    "rv32": Cv32e40p,
}
