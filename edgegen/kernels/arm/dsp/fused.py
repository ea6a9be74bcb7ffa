"""Fused layers with the DSP extension, which takes two products at a time and saturates in one instruction."""

from collections.abc import Sequence

from edgegen.graph import Format
from edgegen.kernels.common.kernel import Code, Kernel, Layer
from edgegen.kernels.portable.fused import Cell
from edgegen.primitives import Fused
from edgegen.resources import render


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
        bits, is_signed = format.high.bit_length(), format.low < 0
        if format.high != (1 << bits) - 1 or format.low not in (0, -(1 << bits)) or shift > 31:
            return super().saturated(value, shift, format)
        instruction, bits = ("ssat", bits + 1) if is_signed else ("usat", bits)
        name = f"{instruction}{bits}_asr{shift}"
        text = render("kernels/dsp/saturate.c", name=name, instruction=instruction, bits=bits, shift=shift)
        self.definitions[Code(name, text)] = None
        return f"{name}({value})"
