"""Finds Fourier transforms by their weights, and keeps their powers from being stored.

It runs once the transposes have cancelled, so that two layers that read one signal also read one tensor.
"""

from edgegen.graph import Graph
from edgegen.passes.layout import choose_layouts
from edgegen.passes.rewriting import rewrite
from edgegen.passes.spectra.bases import find_transforms
from edgegen.passes.spectra.folding import framing_into_fourier, scale_into_fourier, unused_bins
from edgegen.passes.spectra.magnitudes import find_magnitudes
from edgegen.primitives import Fourier


def rewrite_spectra(graph: Graph) -> None:
    find_transforms(graph)
    if any(isinstance(node.op, Fourier) for node in graph.nodes):
        find_magnitudes(graph)
        choose_layouts(graph)
        rewrite(graph, [framing_into_fourier, scale_into_fourier, unused_bins])
