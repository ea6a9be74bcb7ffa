"""`--feed-rows`: puts a layer that asks the caller for rows in front of those that read the image."""

from dataclasses import replace

from edgegen.graph import Node
from edgegen.primitives import Feed
from edgegen.quantize import Quantized


def feed_rows(quantized: Quantized) -> None:
    graph, (port, image) = quantized.model.graph, quantized.model.input_tensors[0]
    if port.is_fed:
        graph.inputs[0] = outside = replace(image)
        quantized.float_tensors[outside] = quantized.float_tensors[image]
        first_reader = next((index for index, node in enumerate(graph.nodes) if image in node.inputs), 0)
        graph.nodes.insert(first_reader, Node(Feed(), [outside], [image], (port.name,)))
