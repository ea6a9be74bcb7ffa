"""Rewrites of the integer graph. None changes an output bit."""

from collections.abc import Callable
from dataclasses import dataclass

from edgegen.graph.checker import check_graph
from edgegen.integer_passes.dead_channels import without_dead_channels
from edgegen.integer_passes.fed_rows import feed_rows
from edgegen.integer_passes.pairs import fuse_pairs
from edgegen.integer_passes.running_pools import make_pools_running
from edgegen.integer_passes.small_cells import fuse_small_cells
from edgegen.quantize import Quantized


@dataclass(frozen=True)
class IntegerPass:
    run: Callable[[Quantized], None]  # edits the copy that `optimize_integers` has made
    only_to_save_ram: bool = False  # it costs time, so it runs only if the fastest plan does not fit `--ram`


PASSES = [
    IntegerPass(feed_rows),
    IntegerPass(fuse_pairs),
    IntegerPass(fuse_small_cells),
    IntegerPass(make_pools_running, only_to_save_ram=True),
]


def optimize_integers(quantized: Quantized, *, save_ram: bool = False) -> Quantized:
    """A copy of `quantized`, after each of the PASSES in turn."""
    quantized = quantized.copy()
    for each in PASSES:
        if save_ram or not each.only_to_save_ram:
            each.run(quantized)
    check_graph(quantized.model.graph)
    return quantized
