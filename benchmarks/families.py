"""Writes a small model of each family that people deploy, as folders for bench.py. The weights are random.

families.py FOLDER [FAMILY ...]
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from network import Network, float_value
from onnx import helper

CLASSES = 10


class Layers(Network):
    """The blocks that the families share. Images and signals have their channels first, and tokens last."""

    def conv(
        self, x: str, channels: int, filters: int, *kernel: int, stride: int = 1, group: int = 1, then: str = "Relu"
    ) -> str:
        """Padded, so that only the stride shrinks it."""
        weights, pads = self.weights(filters, channels // group, *kernel), [size // 2 for size in kernel] * 2
        y = self.add("Conv", x, 1.4 * weights, pads=pads, strides=[stride] * len(kernel), group=group)
        return self.activation(y, then)

    def activation(self, x: str, kind: str) -> str:
        if kind == "Relu6":
            return self.add("Clip", x, np.array(0.0), np.array(6.0))
        if kind == "Silu":
            return self.add("Mul", x, self.add("Sigmoid", x))
        return self.add(kind, x) if kind else x

    def dense(self, x: str, inputs: int, outputs: int, then: str = "") -> str:
        return self.activation(self.add("MatMul", x, self.weights(outputs, inputs).T), then)

    def shaped(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, np.array(shape))

    def part(self, x: str, axis: int, start: int, stop: int) -> str:
        return self.add("Slice", x, *np.array([[start], [stop], [axis]]))

    def classified(self, x: str, channels: int) -> str:
        return self.dense(self.add("Flatten", self.add("GlobalAveragePool", x)), channels, CLASSES)

    def recurrent(self, kind: str, steps: str, inputs: int, units: int) -> str:
        """Classifies the last state."""
        gates = {"GRU": 3, "LSTM": 4}[kind] * units
        states = self.add(
            kind, steps, *(self.weights(gates, size)[None] for size in (inputs, units)), hidden_size=units
        )
        return self.dense(self.shaped(self.add("Gather", states, np.array(-1)), 1, units), units, CLASSES)

    def normalized(self, tokens: str, width: int) -> str:
        return self.add("LayerNormalization", tokens, np.ones(width), np.zeros(width))

    def attention(self, tokens: str, width: int, heads: int) -> str:
        all_three = self.dense(self.normalized(tokens, width), width, 3 * width)
        queries, keys, values = (
            self.add(
                "Transpose",
                self.shaped(self.part(all_three, 2, at, at + width), 1, -1, heads, width // heads),
                perm=order,
            )
            for at, order in [(0, [0, 2, 1, 3]), (width, [0, 2, 3, 1]), (2 * width, [0, 2, 1, 3])]
        )
        scores = self.add("Mul", self.add("MatMul", queries, keys), np.array((width / heads) ** -0.5))
        mixed = self.add("Transpose", self.add("MatMul", self.add("Softmax", scores), values), perm=[0, 2, 1, 3])
        return self.add("Add", tokens, self.dense(self.shaped(mixed, 1, -1, width), width, width))

    def feed_forward(self, tokens: str, width: int) -> str:
        hidden = self.dense(self.normalized(tokens, width), width, 2 * width, "Silu")
        return self.add("Add", tokens, self.dense(hidden, 2 * width, width))

    def swapped(self, x: str) -> str:
        """Tokens as a signal, or the other way."""
        return self.add("Transpose", x, perm=[0, 2, 1])


def perceptron(net: Layers) -> str:
    return net.add("Softmax", net.dense(net.dense(net.dense("x", 30, 24, "Relu"), 24, 12, "Relu"), 12, 5))


def gru(net: Layers) -> str:
    return net.recurrent("GRU", net.shaped("x", 50, 1, 12), 12, 32)


def lstm(net: Layers) -> str:
    return net.recurrent("LSTM", net.shaped("x", 50, 1, 12), 12, 32)


def crnn(net: Layers) -> str:
    x = net.add("MaxPool", net.conv("x", 1, 8, 3, 3), kernel_shape=[2, 2], strides=[2, 2])
    x = net.add("Transpose", net.conv(x, 8, 12, 3, 3), perm=[2, 0, 1, 3])
    return net.recurrent("GRU", net.shaped(x, 20, 1, 96), 96, 32)


def tcn(net: Layers) -> str:
    x = net.conv("x", 3, 16, 1)
    for dilation in (1, 2, 4, 8):
        padded = net.conv1d(x, 16, 16, 3, dilations=[dilation], pads=[2 * dilation] * 2)
        x = net.add("Add", x, net.add("Relu", net.part(padded, 2, 0, 128)))
    return net.classified(x, 16)


def tc_resnet(net: Layers) -> str:
    x = net.conv("x", 40, 16, 3)
    for channels, filters in [(16, 24), (24, 32)]:
        y = net.conv(net.conv(x, channels, filters, 9, stride=2), filters, filters, 9, then="")
        x = net.add("Relu", net.add("Add", y, net.conv(x, channels, filters, 1, stride=2)))
    return net.classified(x, 32)


def bc_resnet(net: Layers) -> str:
    x = net.conv("x", 1, 8, 5, 5, stride=2)
    for _ in range(3):
        bands = net.shaped(net.conv(x, 8, 8, 3, 1, group=8, then=""), 1, 32, 4, 32)
        gains = net.random.uniform(0.5, 1.5, (32, 1, 1))
        y = net.shaped(net.add("Add", net.add("Mul", bands, gains), gains - 1), 1, 8, 16, 32)
        in_time = net.conv(net.add("ReduceMean", y, np.array([2])), 8, 8, 1, 3, group=8, then="Silu")
        x = net.add("Relu", net.add("Add", net.add("Add", x, y), net.conv(in_time, 8, 8, 1, 1, then="")))
    return net.classified(x, 8)


def eegnet(net: Layers) -> str:
    x = net.add("Conv", net.conv("x", 1, 8, 1, 33, then=""), net.weights(16, 1, 16, 1), group=8)
    x = net.add("AveragePool", net.add("Elu", x), kernel_shape=[1, 4], strides=[1, 4])
    return net.classified(net.conv(net.conv(x, 16, 16, 1, 15, group=16, then=""), 16, 16, 1, 1, then="Elu"), 16)


def transformer(net: Layers) -> str:
    tokens = net.dense("x", 16, 32)
    for _ in range(2):
        tokens = net.feed_forward(net.attention(tokens, 32, 2), 32)
    return net.classified(net.swapped(tokens), 32)


def conformer(net: Layers) -> str:
    tokens = net.attention(net.feed_forward(net.dense("x", 16, 32), 32), 32, 4)
    both = net.dense(net.normalized(tokens, 32), 32, 64)
    gated = net.add("Mul", net.part(both, 2, 0, 32), net.add("Sigmoid", net.part(both, 2, 32, 64)))
    local = net.conv(net.conv(net.swapped(gated), 32, 32, 9, group=32, then="Silu"), 32, 32, 1, then="")
    return net.classified(net.swapped(net.feed_forward(net.add("Add", tokens, net.swapped(local)), 32)), 32)


def state_space(net: Layers) -> str:
    """Each of 32 channels has 8 states, whose decay and drive depend on the token."""
    tokens = net.dense(net.shaped("x", 40, 16), 16, 32, "Silu")
    step = net.shaped(net.dense(tokens, 32, 32, "Softplus"), 40, 32, 1)
    into, out_of = (net.shaped(net.dense(tokens, 32, 8), 40, 1, 8) for _ in range(2))
    decay = net.add("Exp", net.add("Mul", step, -net.random.uniform(0.5, 4, (1, 32, 8))))
    drive = net.add("Mul", net.add("Mul", step, net.shaped(tokens, 40, 32, 1)), into)
    nodes = [
        helper.make_node("Mul", ["state", "decay"], ["kept"]),
        helper.make_node("Add", ["kept", "drive"], ["next"]),
        helper.make_node("Mul", ["next", "out_of"], ["read"]),
        helper.make_node("ReduceMean", ["read", net.constant("states", np.array([1]))], ["y"]),
    ]
    inputs, outputs = map(float_value, ["state", "decay", "drive", "out_of"]), map(float_value, ["next", "y"])
    body = helper.make_graph(nodes, "step", list(inputs), list(outputs))
    operands = [net.constant("start", np.zeros((32, 8))), decay, drive, out_of]
    net.nodes.append(helper.make_node("Scan", operands, ["last", "sequence"], body=body, num_scan_inputs=3))
    return net.classified(net.swapped(net.shaped("sequence", 1, 40, 32)), 32)


def inverted_residuals(net: Layers) -> str:
    x = net.conv(net.conv("x", 3, 16, 3, 3, stride=2, then="Relu6"), 16, 16, 1, 1, then="")
    for size, stride in [(3, 2), (5, 1), (7, 2), (5, 1)]:
        y = net.conv(net.conv(x, 16, 48, 1, 1, then="Relu6"), 48, 48, size, size, stride=stride, group=48, then="Relu6")
        y = net.conv(y, 48, 16, 1, 1, then="")
        x = net.add("Add", x, y) if stride == 1 else y
    return net.classified(x, 16)


def mobilenet_v3(net: Layers) -> str:
    x = net.conv("x", 3, 16, 3, 3, stride=2, then="HardSwish")
    for _ in range(3):
        y = net.conv(net.conv(x, 16, 48, 1, 1, then="HardSwish"), 48, 48, 3, 3, stride=2, group=48, then="HardSwish")
        gate = net.conv(net.conv(net.add("GlobalAveragePool", y), 48, 12, 1, 1), 12, 48, 1, 1, then="HardSigmoid")
        x = net.conv(net.add("Mul", y, gate), 48, 16, 1, 1, then="")
    return net.classified(x, 16)


def shufflenet(net: Layers) -> str:
    x = net.add("MaxPool", net.conv("x", 3, 32, 3, 3, stride=2), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for _ in range(3):
        y = net.conv(net.conv(net.part(x, 1, 16, 32), 16, 16, 1, 1), 16, 16, 3, 3, group=16, then="")
        halves = net.shaped(
            net.add("Concat", net.part(x, 1, 0, 16), net.conv(y, 16, 16, 1, 1), axis=1), 1, 2, 16, 12, 12
        )
        x = net.shaped(net.add("Transpose", halves, perm=[0, 2, 1, 3, 4]), 1, 32, 12, 12)
    return net.classified(x, 32)


def unet(net: Layers) -> str:
    fine = net.conv("x", 3, 8, 3, 3)
    coarse = net.conv(net.add("MaxPool", fine, kernel_shape=[2, 2], strides=[2, 2]), 8, 16, 3, 3)
    larger = net.add("Resize", net.conv(coarse, 16, 8, 3, 3), "", np.array([1.0, 1, 2, 2]), mode="linear")
    both = net.conv(net.add("Concat", larger, fine, axis=1), 16, 8, 3, 3)
    return net.add("Softmax", net.conv(both, 8, 4, 1, 1, then=""), axis=1)


def detector(net: Layers) -> str:
    x = net.conv(net.conv("x", 3, 8, 3, 3, stride=2, then="Silu"), 8, 16, 3, 3, stride=2, then="Silu")
    y = net.conv(net.conv(net.part(x, 1, 8, 16), 8, 8, 3, 3, then="Silu"), 8, 8, 3, 3, then="Silu")
    x = net.conv(net.add("Concat", x, y, axis=1), 24, 24, 3, 3, stride=2, then="Silu")
    pooled = net.add("MaxPool", x, kernel_shape=[5, 5], pads=[2] * 4)
    return net.conv(net.add("Concat", x, pooled, axis=1), 48, 4 + CLASSES, 1, 1, then="Sigmoid")


IMAGE, TOKENS = (3, 48, 48), (40, 16)
INPUT_SHAPES: dict[Callable[[Layers], str], tuple[int, ...]] = {
    perceptron: (30,),
    gru: (50, 12),
    lstm: (50, 12),
    crnn: (1, 40, 16),
    tcn: (3, 128),
    tc_resnet: (40, 100),
    bc_resnet: (1, 32, 64),
    eegnet: (1, 16, 128),
    transformer: TOKENS,
    conformer: TOKENS,
    state_space: TOKENS,
    inverted_residuals: IMAGE,
    mobilenet_v3: IMAGE,
    shufflenet: IMAGE,
    unet: (3, 32, 32),
    detector: IMAGE,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("families", nargs="*", help=f"of {', '.join(build.__name__ for build in INPUT_SHAPES)}")
    arguments = parser.parse_args()
    builds = {build.__name__: build for build in INPUT_SHAPES}
    if unknown := set(arguments.families) - set(builds):
        parser.error(f"there is no family {min(unknown)}")
    for name in arguments.families or builds:
        net = Layers(*INPUT_SHAPES[builds[name]])
        net.save(builds[name](net), arguments.folder / name, calibration=net.noise(16), test=net.noise(8))


if __name__ == "__main__":
    main()
