"""An FFT and the magnitudes or bands that follow it, as one integer operation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgegen.graph import Access, Array, Node, Operation, Shape, Tensor
from edgegen.graph.arrays import resized
from edgegen.primitives.fourier import IntFourier
from edgegen.primitives.magnitude import IntMagnitude


@dataclass(frozen=True, eq=False)
class Spectrogram(Operation):
    """Only one frame's `spectrum` exists at a time, in scratch."""

    name = "spectrogram"
    transform: IntFourier
    spectrum: Tensor
    magnitude: IntMagnitude

    def shape(self, *inputs: Shape) -> Shape:
        return self.magnitude.shape(self.transform.shape(*inputs))

    def access(self, operands: Sequence[Tensor], result: Tensor) -> Access:
        return self.transform.access(operands, result)

    def evaluate(self, *inputs: Array) -> Array:
        return self.magnitude.evaluate(self.transform.evaluate(*inputs))

    def macs(self, *inputs: Shape) -> int:
        return self.transform.macs(*inputs)

    def details(self) -> str:
        return f"{self.transform.details()} {self.magnitude.details()}".rstrip()

    def halves(self, node: Node) -> tuple[Node, Node]:
        """The transform and the magnitudes of `node`, each as a node of its own."""
        spectrum = replace(self.spectrum, shape=resized(node.output.shape, 3, 2 * self.transform.bins))
        return replace(node, op=self.transform, outputs=[spectrum]), replace(node, op=self.magnitude, inputs=[spectrum])
