"""When each layer runs, and where in the arena each tensor lies."""

from edgegen.memory.checker import check_plan
from edgegen.memory.plan import Buffer, Call, Copy, Index, Place, Plan, Repeat, Step
from edgegen.memory.planner import plan_memory

__all__ = ["Buffer", "Call", "Copy", "Index", "Place", "Plan", "Repeat", "Step", "check_plan", "plan_memory"]
