"""Rewrites of the integer graph. None changes an output bit, though `run_by_hops` changes when it comes."""

from collections.abc import Callable
from dataclasses import dataclass

from edgegen.graph.checker import check_graph
from edgegen.integer_passes.dead_channels import remove_dead_channels
from edgegen.integer_passes.delay_lines import make_rings, shorten_lines
from edgegen.integer_passes.fed_rows import feed_rows
from edgegen.integer_passes.running_pools import make_pools_running
from edgegen.integer_passes.scaled_pools import fuse_scales_into_pools
from edgegen.integer_passes.signals import run_by_hops
from edgegen.integer_passes.small_cells import fuse_small_cells
from edgegen.integer_passes.spectrograms import fuse_spectrograms
from edgegen.quantize import Quantized


@dataclass(frozen=True)
class IntegerPass:
    run: Callable[[Quantized], None]  # edits the copy that `optimize_integers` has made
    only_to_save_ram: bool = False  # it costs time, so it runs only if the fastest plan does not fit `--ram`


PASSES = [
    IntegerPass(remove_dead_channels),
    IntegerPass(run_by_hops),
    IntegerPass(make_rings),
    IntegerPass(shorten_lines),
    IntegerPass(feed_rows),
    IntegerPass(fuse_scales_into_pools),
    IntegerPass(fuse_small_cells),
    IntegerPass(fuse_spectrograms),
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
