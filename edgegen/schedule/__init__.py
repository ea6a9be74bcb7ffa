"""Decides when each layer runs, and on which rows: the order, strips, pipelines, and the search under `--ram`."""

from edgegen.schedule.planner import Planned, plan_fastest, plan_within

__all__ = ["Planned", "plan_fastest", "plan_within"]
