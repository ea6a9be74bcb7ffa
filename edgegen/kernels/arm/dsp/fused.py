"""Fused layers with the DSP extension, which takes two products at a time and saturates in one instruction."""

from collections.abc import Sequence

from edgegen.graph import Format
from edgegen.kernels.arm.dsp.saturation import saturating_shift
from edgegen.kernels.common.kernel import Kernel, Layer
from edgegen.kernels.portable.fused import Cell
from edgegen.primitives import Fused


def fused(layer: Layer) -> Kernel | None:
    return _DspCell(layer, op).kernel() if isinstance(op := layer.node.op, Fused) else None


class _DspCell(Cell):
    def sum_products(self, start: str, labels: Sequence[int], weights: Sequence[int]) -> list[str]:
        places = [self.in_memory(label) for label in labels]
        pairs = list(zip(places[::2], places[1::2], strict=False))
        if not all(low and low[1] % 2 == 0 and high == (low[0], low[1] + 1) for low, high in pairs):
            return super().sum_products(start, labels, weights)
        lines = super().sum_products(start, labels[2 * len(pairs) :], weights[2 * len(pairs) :])
        for (operand, index), low, high in zip(filter(None, places[::2]), weights[::2], weights[1::2], strict=False):
            self.preamble[f"const int32_t {operand}_pair{index} = pair_at(&{operand}[{index}]);"] = None
            lines.append(
                f"sum = add_two_products(sum, {operand}_pair{index}, {self.blank(high << 16 | low & 0xFFFF)});"
            )
        return lines

    def saturated(self, value: str, shift: int, format: Format) -> str:
        if not (function := saturating_shift(shift, format)):
            return super().saturated(value, shift, format)
        self.definitions[function] = None
        return f"{function.name}({value})"
