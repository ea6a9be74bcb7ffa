"""Folds into tree ensembles what exporters put before and after them."""

from edgegen.graph import Graph
from edgegen.passes.rewriting import rewrite
from edgegen.passes.trees.leaves import fold_into_leaves, scale_leaves, sum_of_trees
from edgegen.passes.trees.thresholds import fold_into_thresholds
from edgegen.primitives import Trees


def rewrite_trees(graph: Graph) -> None:
    if any(isinstance(node.op, Trees) for node in graph.nodes):
        rewrite(graph, [fold_into_thresholds])
        fold_into_leaves(graph)
        rewrite(graph, [sum_of_trees])
        scale_leaves(graph)
