"""The kinds of network that run on microcontrollers, at their usual widths. Each takes a `Net` and gives its output."""

import numpy as np

from support.models import Net

SAME = {"pads": [1] * 4}


class UnevenNet(Net):
    """Its weights are as training and a folded batch norm leave them: a few are large, and filters differ in size."""

    def weights(self, *shape):
        heavy_tailed = self.random.standard_t(4, shape) / np.prod(shape[1:]) ** 0.5
        filter_sizes = self.random.lognormal(-0.5, 0.7, shape[0])
        return (heavy_tailed.T * filter_sizes).T


def _classifier(net, x, channels, classes):
    return net.Softmax(net.dense(net.Flatten(net.GlobalAveragePool(x)), channels, classes))


def _separable(net, x, channels, filters, stride=1):
    x = net.Relu(net.conv(x, channels, channels, (3, 3), group=channels, strides=[stride] * 2, **SAME))
    return net.Relu(net.conv(x, channels, filters))


def keyword_spotter(net, frames=25, blocks=2):
    x = net.Relu(net.conv(net.input(1, 1, frames, 10), 1, 64, (10, 4), strides=[2, 2], pads=[4, 1, 5, 1]))
    for _ in range(blocks):
        x = _separable(net, x, 64, 64)
    return _classifier(net, x, 64, 12)


def residual_network(net):
    x = net.Relu(net.conv(net.input(1, 3, 12, 12), 3, 16, (3, 3), **SAME))
    for channels, filters, stride in [(16, 16, 1), (16, 32, 2), (32, 64, 2)]:
        y = net.Relu(net.conv(x, channels, filters, (3, 3), strides=[stride] * 2, **SAME))
        y = net.conv(y, filters, filters, (3, 3), **SAME)
        shortcut = x if stride == 1 else net.conv(x, channels, filters, strides=[stride] * 2)
        x = net.Relu(net.Add(y, shortcut))
    return _classifier(net, x, 64, 10)


def mobile_network(net):
    """Half of its first filters are dead, so the layers that read them lose terms after their proof."""
    bias = np.tile([0.1, -1e3], 4)
    x = net.Relu(net.Conv(net.input(1, 3, 24, 24), net.weights(8, 3, 3, 3), bias, strides=[2, 2], **SAME))
    for channels, filters, stride in [(8, 16, 1), (16, 64, 2), (64, 256, 2), (256, 256, 1)]:
        x = _separable(net, x, channels, filters, stride)
    return _classifier(net, x, 256, 2)


def autoencoder(net):
    x = net.input(1, 640)
    for inputs, outputs in [(640, 128), (128, 128), (128, 8), (8, 128)]:
        x = net.Relu(net.dense(x, inputs, outputs))
    return net.dense(x, 128, 640)


def temporal_network(net):
    """Separable convolutions along time, without padding."""
    x = net.input(1, 40, 30, 1)
    for channels, filters, taps in [(40, 128, 3), (128, 128, 10), (128, 32, 15)]:
        x = net.Relu(net.conv(net.conv(x, channels, channels, (taps, 1), group=channels), channels, filters))
    return net.Softmax(net.dense(net.Flatten(x), 32 * 5, 3))


def digit_reader(net):
    x = net.input(1, 1, 28, 28)
    for channels, filters, pool in [(1, 8, 2), (8, 16, 3)]:
        x = net.Relu(net.conv(x, channels, filters, (5, 5), pads=[2] * 4))
        x = net.MaxPool(x, kernel_shape=[pool] * 2, strides=[pool] * 2)
    return net.dense(net.Flatten(x), 16 * 4 * 4, 10)


def activity_classifier(net):
    """One-dimensional convolutions, and a dense layer with a long sum."""
    x = net.input(1, 3, 64)
    for channels, filters in [(3, 24), (24, 32)]:
        x = net.Relu(net.conv(x, channels, filters, (5,)))
    return net.Softmax(net.dense(net.Flatten(x), 32 * 56, 6))


ALL = [
    keyword_spotter,
    residual_network,
    mobile_network,
    autoencoder,
    temporal_network,
    digit_reader,
    activity_classifier,
]


def with_positions(net, low, high, count=24):
    """Samples whose integer inputs are in [low, high)."""
    samples = net.samples(count)
    return {name: net.random.integers(low, high, x.shape) if x.dtype.kind == "i" else x for name, x in samples.items()}


def batch_norm(net, x, channels):
    scale, variance = net.random.uniform(0.5, 2, (2, channels))
    return net.BatchNormalization(x, scale, net.weights(channels), net.weights(channels), variance)


def convolution(**attributes):
    net = Net()
    return net, net.conv(net.input(1, 3, 32), 3, 4, (5,), **attributes)


def padded():
    return convolution(pads=[2, 2])


def two_convs(first=None, second=None, channels=2, steps=32):
    net = Net()
    x = net.Relu(net.conv(net.input(1, channels, steps), channels, 8, [3], name="first", **first or {}))
    return net, net.conv(x, 8, 4, [3], name="second", **second or {})
