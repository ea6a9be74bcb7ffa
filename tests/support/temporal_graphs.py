"""Random models of a signal, and random models that keep its history by hand."""

import numpy as np

from support.models import Net


class TemporalGraph:
    """Layers over [1, channels, steps] or, with bins, over an image whose rows or columns are time."""

    def __init__(self, seed, *, endless):
        self.net, self.endless = Net(seed=seed), endless
        self.random = self.net.random
        self.bins = self.pick(0, 0, 0, 3, 4)
        self.axis = self.pick(2, 3) if self.bins else 2
        self.channels, self.steps = self.pick(1, 2, 3, 4), self.pick(48, 64, 96)
        self.input_steps, self.stride, self._rate = self.steps, 1, 1.0
        self.x = self.net.input(*self.shape)
        layers = [self.conv] * 4 + [self.pool, self.padded, self.residual, self.gated, self.dense, self.softmax]
        layers += [self.clipped, self.cropped, self.upsampled, self.recurrent, self.transposed]
        layers += [self.across_bins] if self.bins else []
        layers += [] if endless else [self.excited, self.placed]
        for _ in range(self.random.integers(2, 6)):
            if self.steps >= 24:
                self.pick(*layers)()
        if not endless:
            self.pick(self.mean, self.last, self.flattened, lambda: None)()
        self.model = self.net.model(self.net.Identity(self.x))

    @property
    def shape(self):
        return (1, self.channels, *self.along(self.steps, self.bins))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def along(self, time, bins):
        """An attribute for each axis of the image."""
        return [time] if not self.bins else [time, bins] if self.axis == 2 else [bins, time]

    def moved_by(self, rate):
        self._rate *= rate
        while (self.stride * self._rate) % 1:
            self.stride *= 2

    def window(self, dilations):
        kernel, stride, dilation = self.pick(1, 2, 3, 4), self.pick(1, 1, 2), self.pick(*dilations)
        reach = (kernel - 1) * dilation
        before, after = self.pick((reach, 0), (reach // 2, reach - reach // 2), (0, 0), (reach, reach))
        self.steps = (self.steps + before + after - reach - 1) // stride + 1
        self.moved_by(1 / stride)
        pads = [*self.along(before, 1), *self.along(after, 0)]
        return self.along(kernel, 2), {"strides": self.along(stride, 1), "pads": pads}, dilation

    def conv(self):
        (kernel, attributes, dilation), group = self.window([1, 1, 2, 5]), self.pick(1, self.channels)
        filters = self.pick(2, 4, 5) if group == 1 else self.channels
        self.x = self.net.conv(
            self.x, self.channels, filters, kernel, group, dilations=self.along(dilation, 1), **attributes
        )
        self.x, self.channels = self.pick(self.net.Relu, self.net.Tanh, self.net.Identity)(self.x), filters

    def pool(self):
        kernel, attributes, _ = self.window([1])
        if self.pick(True, False):
            self.x = self.net.MaxPool(self.x, kernel_shape=kernel, **attributes)
        else:
            counted = int(self.endless or self.pick(True, False))
            self.x = self.net.AveragePool(self.x, kernel_shape=kernel, count_include_pad=counted, **attributes)

    def padded(self):
        before, after = self.pick((3, 0), (6, 0), (1, 2))
        self.x = self.net.Pad(self.x, [before, after], self.pick(0.0, 0.0, -0.5), [self.axis])
        self.steps += before + after

    def _same_length(self):
        dilation = self.pick(1, 3, 8)
        before = self.pick(2 * dilation, dilation)
        pads = [*self.along(before, 0), *self.along(2 * dilation - before, 0)]
        return self.net.conv(
            self.x, self.channels, self.channels, self.along(3, 1), pads=pads, dilations=self.along(dilation, 1)
        )

    def residual(self):
        self.x = self.net.Add(self.x, self._same_length())

    def gated(self):
        gate = self.net.Mul(self.net.Tanh(self._same_length()), self.net.Sigmoid(self._same_length()))
        self.x, self.channels = self.net.Concat(gate, self.x, axis=1), 2 * self.channels

    def dense(self):
        order = [0, *range(2, len(self.shape)), 1]
        product = self.net.MatMul(self.net.Transpose(self.x, perm=order), self.net.weights(self.channels, 3))
        self.x, self.channels = self.net.Transpose(product, perm=np.argsort(order).tolist()), 3

    def softmax(self):
        self.x = self.net.Add(self.x, self.net.Softmax(self.x, axis=1))

    def clipped(self):
        self.x = self.net.Clip(self.x, 0.25, 2.0)  # zero, which a fresh state holds, is out of its range

    def cropped(self):
        first, last, step = self.pick((2, 0, 1), (0, 3, 1), (1, 1, 2))
        last = 0 if self.endless else last  # or the last steps would show where the clip ends
        self.x = self.net.Slice(self.x, [first], [self.steps - last], [self.axis], [step])
        self.steps = len(range(first, self.steps - last, step))
        self.moved_by(1 / step)

    def upsampled(self):
        scales = np.array([1, 1, *self.along(2, 1)], float)
        self.x, self.steps = self.net.Resize(self.x, "", scales, mode="nearest"), 2 * self.steps
        self.moved_by(2)

    def transposed(self):
        kernel, stride, dilation = self.pick((4, 2, 1), (3, 1, 3), (2, 2, 1), (3, 2, 2))
        weights, crop = self.net.weights(self.channels, 2, *self.along(kernel, 1)), self.pick(0, 1)
        self.x = self.net.ConvTranspose(
            self.x,
            weights,
            strides=self.along(stride, 1),
            dilations=self.along(dilation, 1),
            pads=self.along(crop, 0) * 2,
        )
        self.channels, self.steps = 2, (self.steps - 1) * stride + (kernel - 1) * dilation + 1 - 2 * crop
        self.moved_by(stride)

    def recurrent(self):
        self._recur(self.axis)

    def across_bins(self):
        self._recur(5 - self.axis, direction=self.pick("forward", "reverse"))

    def _recur(self, axis, **attributes):
        net, units, (kind, gates) = self.net, 4, self.pick(("GRU", 3), ("LSTM", 4))
        other = 5 - axis if self.bins else 0
        order = [axis, other, 1, 0][: len(self.shape)]
        steps, batch = self.shape[axis], self.shape[other]
        x = net.Reshape(net.Transpose(self.x, perm=order), [steps, batch, self.channels])
        weights = [net.weights(gates * units, n)[None] for n in (self.channels, units)]
        start = self.pick("", np.full((1, batch, units), 0.5))
        y = getattr(net, kind)(
            x, *weights, net.weights(1, 2 * gates * units), "", start, hidden_size=units, **attributes
        )
        self.channels = units
        self.x = net.Transpose(net.Reshape(y, [self.shape[a] for a in order]), perm=np.argsort(order).tolist())

    def excited(self):
        self.x = self.net.Mul(self.x, self.net.Sigmoid(self.net.ReduceMean(self.x, [self.axis])))

    def placed(self):
        self.x = self.net.Add(self.x, self.net.weights(1, 1, *self.along(self.steps, 1)))

    def mean(self):
        self.x = self.net.ReduceMean(self.x, [self.axis])

    def last(self):
        self.x = self.net.Tanh(self.net.Slice(self.x, [self.steps - 1], [self.steps], [self.axis]))

    def flattened(self):
        self.x = self.net.dense(self.net.Flatten(self.x), int(np.prod(self.shape)), 3)


def hand_written(seed):
    """A net, its outputs and its `state` option: delay lines and running means, apart or packed in one tensor."""
    net = Net(seed=seed)

    def pick(*choices):
        return choices[net.random.integers(len(choices))]

    channels, hop, is_packed = pick(1, 2, 4), pick(1, 1, 2, 5), pick(True, False)
    layers = [(pick("conv", "conv", "echo", "feedback", "mean"), pick(1, 2, 7)) for _ in range(pick(1, 2, 3))]
    lengths = [{"conv": 2 * d, "echo": d, "feedback": d + hop, "mean": hop}[kind] for kind, d in layers]
    x = net.input(1, channels, hop)
    if is_packed:
        packed, ends = net.input(1, channels, sum(lengths), name="s0"), np.cumsum(lengths).tolist()
        olds = [net.Slice(packed, [end - n], [end], [2]) for end, n in zip(ends, lengths, strict=True)]
    else:
        olds = [net.input(1, channels, n, name=f"s{i}") for i, n in enumerate(lengths)]
    news = []
    for (kind, dilation), old, length in zip(layers, olds, lengths, strict=True):
        if kind in ("feedback", "mean"):
            x = net.Add(x, net.Mul(net.Slice(old, [0], [hop], [2]), 0.5))
        joined = net.Concat(old, x, axis=2)
        news.append(net.Slice(joined, [hop], [hop + length], [2]))
        if kind == "conv":
            x = net.Tanh(net.conv(joined, channels, channels, [3], dilations=[dilation]))
        elif kind == "echo":
            x = net.Mul(net.Sigmoid(x), net.Slice(joined, [0], [hop], [2]))
    news = [net.Concat(*news, axis=2)] if is_packed else news
    return net, [net.Identity(x), *news], {new: f"s{i}" for i, new in enumerate(news)}
