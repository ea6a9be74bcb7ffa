"""The search for a Precision: it measures the integer model against the float one, and widens what buys most."""

from edgegen.search.blame import Cause, Culprit, blame
from edgegen.search.choosing import Check, Chosen, choose_precision
from edgegen.search.trial import Trial
from edgegen.search.weight_budget import Meters
from edgegen.search.yardstick import Score, Yardstick

__all__ = ["Cause", "Check", "Chosen", "Culprit", "Meters", "Score", "Trial", "Yardstick", "blame", "choose_precision"]
