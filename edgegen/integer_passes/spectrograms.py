"""Fuses an FFT with the magnitudes that follow it, so that the spectra of a whole clip are never stored."""

from edgegen.graph import Node
from edgegen.passes.rewriting import Uses, merged, rewrite
from edgegen.primitives import IntFourier, IntMagnitude, Spectrogram
from edgegen.quantize import Quantized


def fuse_spectrograms(quantized: Quantized) -> None:
    rewrite(quantized.model.graph, [_magnitude_into_fft])


def _magnitude_into_fft(node: Node, uses: Uses) -> list[Node] | None:
    if not isinstance(node.op, IntMagnitude) or not (before := uses.private_producer(node.inputs[0])):
        return None
    if not isinstance(before.op, IntFourier) or node.output.shape[1] == 1:
        return None
    return [merged(before, node, op=Spectrogram(before.op, before.output, node.op), inputs=before.inputs)]
