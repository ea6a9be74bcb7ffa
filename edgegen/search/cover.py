"""Picks the items that give what is needed at the least cost."""

from collections.abc import Mapping
from math import inf
from typing import TypeVar

T = TypeVar("T")


def cheapest_cover(gains: Mapping[T, float], costs: Mapping[T, float], needed: float) -> list[T]:
    """Takes the items that gain most for their cost, until the gains add up to `needed` or there are no more."""
    taken = []
    for item in sorted(gains, key=lambda each: costs[each] / gains[each] if gains[each] else inf):
        if needed > 0:
            taken.append(item)
            needed -= gains[item]
    for item in sorted(taken, key=lambda each: -costs[each]):
        if gains[item] <= -needed:  # the items taken later are enough without it
            taken.remove(item)
            needed += gains[item]
    return taken
