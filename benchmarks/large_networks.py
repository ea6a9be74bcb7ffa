"""Writes five ImageNet-sized networks as unoptimised float ONNX, with seeded weights and made-up images.

    large_networks.py OUT_DIR [NAME ...]

Each OUT_DIR/NAME gets model.onnx, calibration.npz and test.npz. The weights are random. The statistics of each batch
normalisation are measured while the network is built, so that activations keep a realistic range at any depth.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from network import Network, float_value
from onnx import helper

OPSET = 13
Pair = tuple[int, int]


class ImageNetwork(Network):
    """Runs each node on a few `probe` images as it is added."""

    def __init__(self, probe: np.ndarray) -> None:
        super().__init__(*probe.shape[1:], name="data", opset=OPSET)
        self.values = {"data": probe}

    def add(self, op_type: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        name, node = super().add(op_type, *operands, **attributes), self.nodes[-1]
        feed = {x: self.values[x] for x in node.input if x in self.values}
        constants = [self.constants[x] for x in node.input if x in self.constants]
        graph = helper.make_graph([node], name, list(map(float_value, feed)), [float_value(name)], constants)
        self.values[name] = onnxruntime.InferenceSession(self.model_of(graph).SerializeToString()).run(None, feed)[0]
        return name

    def channels(self, x: str) -> int:
        return int(self.values[x].shape[1])

    def conv(self, x: str, out: int, k: int | Pair, stride: int = 1, same: bool = True, group: int = 1) -> str:
        kh, kw = (k, k) if isinstance(k, int) else k
        shape = (out, self.channels(x) // group, kh, kw)
        weight = self.random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        pads = [kh // 2, kw // 2] * 2 if same else [0] * 4
        return self.add("Conv", x, weight, kernel_shape=[kh, kw], strides=[stride] * 2, pads=pads, group=group)

    def norm_parameters(self, x: str, gain: float) -> list[np.ndarray]:
        value, n = self.values[x], self.channels(x)
        scale = gain * self.random.uniform(0.6, 1.2, n)
        shift = gain * self.random.normal(
            1.0, 0.4, n
        )  # mostly positive, or depth amplifies noise as no trained net does
        variance = value.var((0, 2, 3))
        return [scale, shift, value.mean((0, 2, 3)), variance + 0.1 * variance.mean()]

    def batch_norm(self, x: str, gain: float = 1.0) -> str:
        return self.add("BatchNormalization", x, *self.norm_parameters(x, gain))

    def mul_add(self, x: str, gain: float = 1.0) -> str:
        """Batch normalisation as TensorFlow and Relay leave it: a Mul, then an Add."""
        scale, shift, mean, variance = (p[:, None, None] for p in self.norm_parameters(x, gain))
        factor = scale / np.sqrt(variance + 1e-5)
        return self.add("Add", self.add("Mul", x, factor), shift - mean * factor)

    def relu(self, x: str) -> str:
        return self.add("Relu", x)

    def pool(self, kind: str, x: str, k: int, stride: int, pads: list[int] | None = None) -> str:
        extra = {"count_include_pad": 1} if kind == "AveragePool" else {}
        return self.add(kind, x, kernel_shape=[k, k], strides=[stride] * 2, pads=pads or [0] * 4, **extra)

    def dense(self, x: str) -> str:
        x = self.add("Flatten", x)
        n = self.channels(x)
        weight = self.random.normal(0, 2 / np.sqrt(n), (1000, n))
        return self.add("Gemm", x, weight, -weight @ self.values[x].mean(0), transB=1)


def resnet50(net: ImageNetwork) -> str:
    x = net.relu(net.batch_norm(net.conv("data", 64, 7, 2)))
    x = net.pool("MaxPool", x, 3, 2, [1] * 4)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = net.relu(net.batch_norm(net.conv(x, width, 1)))
            y = net.relu(net.batch_norm(net.conv(y, width, 3, stride)))
            y = net.batch_norm(net.conv(y, 4 * width, 1), gain=0.3)
            if block == 0:
                x = net.batch_norm(net.conv(x, 4 * width, 1, stride))
            x = net.relu(net.add("Sum", y, x))
    return net.add("Softmax", net.dense(net.pool("AveragePool", x, 7, 1)))


def resnet18_v2(net: ImageNetwork) -> str:
    x = net.relu(net.batch_norm(net.conv(net.batch_norm("data"), 64, 7, 2)))
    x = net.pool("MaxPool", x, 3, 2, [1] * 4)
    for width in (64, 128, 256, 512):
        for block in range(2):
            stride = 2 if block == 0 and width > 64 else 1
            active = net.relu(net.batch_norm(x))
            y = net.relu(net.batch_norm(net.conv(active, width, 3, stride)))
            shortcut = net.conv(active, width, 1, stride) if block == 0 else x
            x = net.add("Add", net.conv(y, width, 3), shortcut)
    x = net.add("GlobalAveragePool", net.relu(net.batch_norm(x)))
    return net.add("Softmax", net.dense(x))


def mobilenet_v1(net: ImageNetwork) -> str:
    x = net.relu(net.batch_norm(net.conv("data", 32, 3, 2)))
    widths = [64, 128, 128, 256, 256, *[512] * 6, 1024, 1024]
    for index, width in enumerate(widths):
        n = net.channels(x)
        x = net.relu(net.batch_norm(net.conv(x, n, 3, 2 if index in (1, 3, 5, 11) else 1, group=n)))
        x = net.relu(net.batch_norm(net.conv(x, width, 1)))
    return net.dense(net.add("Flatten", net.add("GlobalAveragePool", x)))


def resnet152(net: ImageNetwork) -> str:
    """TensorFlow-slim's form: NHWC input, explicit Pad, the stride in each stage's last block."""
    x = net.add("Pad", "data", np.array([0, 3, 3, 0] * 2))
    x = net.add("Transpose", x, perm=[0, 3, 1, 2])
    x = net.relu(net.mul_add(net.conv(x, 64, 7, 2, same=False)))
    x = net.pool("MaxPool", x, 3, 2, [0, 0, 1, 1])
    for width, blocks in ((64, 3), (128, 8), (256, 36), (512, 3)):
        for block in range(blocks):
            y = net.relu(net.mul_add(net.conv(x, width, 1)))
            if block == blocks - 1 and width < 512:
                y = net.conv(net.add("Pad", y, np.array([0, 0, 1, 1] * 2)), width, 3, 2, same=False)
                x = net.pool("MaxPool", x, 1, 2)
            else:
                y = net.conv(y, width, 3)
            y = net.mul_add(net.conv(net.relu(net.mul_add(y)), 4 * width, 1), gain=0.2)
            if block == 0:
                x = net.mul_add(net.conv(x, 4 * width, 1))
            x = net.relu(net.add("Add", y, x))
    x = net.conv(net.add("ReduceMean", x, axes=[2, 3]), 1000, 1)
    x = net.add("Squeeze", net.add("Add", x, -net.values[x].mean(0)), np.array([2, 3]))
    shape = net.constant("logits_shape", np.array([-1, 1000]))
    return net.add("Reshape", net.add("Softmax", x), shape)


def inception_v3(net: ImageNetwork) -> str:
    def unit(x: str, *layers: tuple[int, int | Pair], stride: int = 1, same: bool = True) -> str:
        """A chain of convolutions; the last one takes the stride and the padding choice."""
        for out, k in layers[:-1]:
            x = net.relu(net.mul_add(net.conv(x, out, k)))
        return net.relu(net.mul_add(net.conv(x, *layers[-1], stride, same)))

    def reduce(x: str, *layers: tuple[int, int | Pair]) -> str:
        return unit(x, *layers, stride=2, same=False)

    def pooled(x: str, out: int, kind: str = "AveragePool") -> str:
        return unit(net.pool(kind, x, 3, 1, [1] * 4), (out, 1))

    def join(*branches: str) -> str:
        return net.add("Concat", *branches, axis=1)

    def shrink(x: str) -> str:
        return net.pool("MaxPool", x, 3, 2)

    def fork(x: str) -> list[str]:
        return [unit(x, (384, (1, 3))), unit(x, (384, (3, 1)))]

    row, column = (1, 7), (7, 1)
    x = shrink(unit(unit(reduce("data", (32, 3)), (32, 3), same=False), (64, 3)))
    x = shrink(unit(x, (80, 1), (192, 3), same=False))
    for out in (32, 64, 64):
        x = join(unit(x, (64, 1)), unit(x, (48, 1), (64, 5)), unit(x, (64, 1), (96, 3), (96, 3)), pooled(x, out))
    x = join(reduce(x, (384, 3)), reduce(x, (64, 1), (96, 3), (96, 3)), shrink(x))
    for n in (128, 160, 160, 192):
        x = join(
            unit(x, (192, 1)),
            unit(x, (n, 1), (n, row), (192, column)),
            unit(x, (n, 1), (n, column), (n, row), (n, column), (192, row)),
            pooled(x, 192),
        )
    x = join(reduce(x, (192, 1), (320, 3)), reduce(x, (192, 1), (192, row), (192, column), (192, 3)), shrink(x))
    for kind in ("AveragePool", "MaxPool"):
        x = join(unit(x, (320, 1)), *fork(unit(x, (384, 1))), *fork(unit(x, (448, 1), (384, 3))), pooled(x, 192, kind))
    return net.add("Softmax", net.dense(net.pool("AveragePool", x, 8, 1)))


NETWORKS: dict[str, Callable[[ImageNetwork], str]] = {
    f.__name__: f for f in (resnet50, resnet18_v2, mobilenet_v1, resnet152, inception_v3)
}


def made_up_images(count: int, side: int) -> np.ndarray:
    """Noise whose amplitude falls with frequency as a photograph's does, as [count, 3, side, side]."""
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    white = np.random.default_rng(0).standard_normal((count, 3, side, side))
    images = np.fft.irfft2(np.fft.rfft2(white) / np.maximum(frequency, 1 / side), (side, side))
    return np.clip(images / images.std(), -2, 2).astype(np.float32)


def write(name: str, folder: Path) -> None:
    images = made_up_images(20, 299 if name == "inception_v3" else 224)
    if name == "resnet152":
        images = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
    net = ImageNetwork(images[:6])
    net.save(NETWORKS[name](net), folder, calibration=images[:16], test=images[16:])


if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(NETWORKS):
        sys.exit(f"{__doc__}\nNames: {', '.join(NETWORKS)}")
    for network in sys.argv[2:] or NETWORKS:
        write(network, Path(sys.argv[1]) / network)
