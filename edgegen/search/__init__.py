"""The search for a Precision: it measures the integer model against the float one, and widens what buys most.

`trial` picks the samples, and `metric` scores the outputs on them. `attribution` traces the error back to the layers
where it enters, `remedies` lists what would mend each, and `widening` takes the cheapest by their `price`. `choosing`
sets the goals. `tuning` has every number that steers all this.
"""

from edgegen.search.attribution import Cause, ErrorSource, locate_error
from edgegen.search.choosing import Chosen, HeldOut, choose_precision
from edgegen.search.metric import Metric, Score
from edgegen.search.weight_budget import FlashMeters
