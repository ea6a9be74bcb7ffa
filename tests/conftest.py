"""Settings for all tests. Property-based ones try the same cases on every run, and keep nothing between runs."""

import gc
import os

from hypothesis import HealthCheck, settings

QUICK_EXAMPLES = 50

gc.set_threshold(100_000)  # a build makes many small objects and few cycles

settings.register_profile(
    "edgegen",
    max_examples=int(os.environ.get("EDGEGEN_FUZZ_EXAMPLES", QUICK_EXAMPLES)),  # `make fuzz` raises it
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],  # no test is timed
)
settings.load_profile("edgegen")
