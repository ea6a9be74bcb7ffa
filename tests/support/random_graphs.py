"""Random networks of small images, with branches that part and meet."""

import os
from typing import NamedTuple

import numpy as np

from support.models import Net


def seeds(quick):
    """`quick` of them, or as many as EDGEGEN_FUZZ_EXAMPLES says, starting at EDGEGEN_FUZZ_SEED."""
    first = int(os.environ.get("EDGEGEN_FUZZ_SEED", 0))
    return range(first, first + int(os.environ.get("EDGEGEN_FUZZ_EXAMPLES", quick)))


class Image(NamedTuple):
    name: str
    channels: int
    height: int
    width: int

    @property
    def shape(self):
        return 1, self.channels, self.height, self.width


class RandomGraph:
    """Each method named in `blocks` takes an image to another, or gives None if it does not suit that image."""

    WINDOWED = ("conv", "conv", "pointwise", "depthwise", "pool", "residual", "branches", "clip", "scale", "skip")
    ALL = (*WINDOWED, "function", "gate", "excite", "normalize", "softmax", "choose", "resize", "cut", "pad", "swap")
    ALL += ("attend", "recur", "upsample")

    def __init__(self, seed, blocks=WINDOWED, tallest=24):
        self.net = Net(seed=seed)
        self.random = self.net.random
        sizes = self.pick(1, 2, 3, 4, 8), self.between(4, tallest), self.pick(1, self.between(2, 9))
        self.images = [Image(self.net.input(1, *sizes), *sizes)]
        for _ in range(self.between(2, 7)):
            self.images.append(getattr(self, self.pick(*blocks))(self.images[-1]) or self.pointwise(self.images[-1]))
        self.outputs = [self.head(self.images[-1])]
        if self.chance(0.25) and (extra := self.pick(*self.images).name) not in self.outputs:
            self.outputs.append(self.net.Identity(extra))

    def model(self):
        return self.net.model(*self.outputs)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def chance(self, probability):
        return self.random.random() < probability

    def window(self, x, dilates=True):
        """ONNX's attributes, and the size of the result."""
        axes = []
        for size in (x.height, x.width):
            kernel, stride = self.between(1, min(size + 1, 4)), self.pick(1, 1, 1, 2, 3)
            dilation = self.pick(1, 1, 2) if dilates and size >= 2 * kernel else 1
            extent = (kernel - 1) * dilation + 1
            before = self.between(0, kernel - 1)
            after = max(self.between(0, kernel - 1), extent - size - before)
            axes.append((kernel, stride, dilation, before, after, (before + size + after - extent) // stride + 1))
        kernel, strides, dilations, before, after, sizes = zip(*axes, strict=True)
        return (
            kernel,
            {"strides": strides, "pads": before + after} | ({"dilations": dilations} if dilates else {}),
            sizes,
        )

    def activated(self, name):
        return self.net.Relu(name) if self.chance(0.5) else name

    def conv(self, x, group=None, filters=None):
        group = group or self.pick(1, 1, 1, np.gcd(x.channels, 2).item())
        filters = filters or group * self.pick(2, 3, 4, 8, 12)
        kernel, attributes, sizes = self.window(x)
        return Image(
            self.activated(self.net.conv(x.name, x.channels, filters, kernel, group, **attributes)), filters, *sizes
        )

    def depthwise(self, x):
        return self.conv(x, x.channels, x.channels)

    def same(self, x, filters, kernel=(1, 1)):
        y = self.net.conv(x.name, x.channels, filters, kernel, auto_pad="SAME_UPPER")
        return x._replace(name=y, channels=filters)

    def pointwise(self, x):
        y = self.same(x, self.pick(2, 5, 6, 16))
        return y._replace(name=self.activated(y.name))

    def pool(self, x):
        kernel, attributes, sizes = self.window(x, dilates=False)
        pooling = self.pick(self.net.MaxPool, self.net.AveragePool)
        return Image(pooling(x.name, kernel_shape=kernel, **attributes), x.channels, *sizes)

    def residual(self, x):
        y = self.same(self.pointwise(x) if self.chance(0.7) else x, self.pick(x.channels, 4), (3, self.pick(1, 3)))
        shortcut = x if y.channels == x.channels else self.same(x, y.channels)
        return y._replace(name=self.activated(self.net.Add(y.name, shortcut.name)))

    def branches(self, x):
        pieces = [self.same(x, self.pick(2, 3, 4, 6), (self.pick(1, 3), 1)) for _ in range(self.between(1, 3))]
        pieces += [x] * (len(pieces) == 1 or self.chance(0.2))
        return x._replace(
            name=self.net.Concat(*(p.name for p in pieces), axis=1), channels=sum(p.channels for p in pieces)
        )

    def skip(self, x):
        alike = [other for other in self.images[:-1] if other[1:] == x[1:]]
        return x._replace(name=self.pick(self.net.Add, self.net.Mul)(x.name, self.pick(*alike).name)) if alike else None

    def clip(self, x):
        return x._replace(name=self.net.Clip(x.name, self.pick(0.0, -1.0, -0.3), self.pick(6.0, 1.5)))

    def scale(self, x):
        shape = self.pick((x.channels, 1, 1), (), (x.height, 1), x.shape)
        return x._replace(
            name=self.net.Add(
                self.net.Mul(x.name, self.random.uniform(0.5, 2, shape)), self.random.normal(0, 0.3, shape)
            )
        )

    def function(self, x):
        return x._replace(
            name=getattr(self.net, self.pick("Sigmoid", "Tanh", "HardSwish", "Elu", "Softplus", "Abs", "LeakyRelu"))(
                x.name
            )
        )

    def gate(self, x):
        return x._replace(name=self.net.Mul(x.name, self.net.Sigmoid(self.same(x, x.channels).name)))

    def excite(self, x):
        squeezed = self.same(x._replace(name=self.net.GlobalAveragePool(x.name)), x.channels)
        return x._replace(name=self.net.Mul(x.name, self.net.HardSigmoid(squeezed.name)))

    def normalize(self, x):
        axis = self.pick(1, 2)
        shape = x.shape[axis:]
        gain = self.random.uniform(0.5, 2, shape)
        return (
            x._replace(name=self.net.LayerNormalization(x.name, gain, axis=axis, epsilon=0.01))
            if np.prod(shape) > 3
            else None
        )

    def softmax(self, x):
        axis = self.between(1, 3)
        return (
            x._replace(name=self.pick(self.net.Softmax, self.net.LogSoftmax)(x.name, axis=axis))
            if x.shape[axis] > 1
            else None
        )

    def choose(self, x):
        other = self.same(x, x.channels).name
        return x._replace(
            name=self.pick(self.net.Max(x.name, other), self.net.Where(self.net.Less(x.name, other), x.name, other))
        )

    def resize(self, x):
        sizes = self.between(2, 12), self.between(1, 6)
        y = self.net.Resize(x.name, "", "", np.array([1, x.channels, *sizes]), mode=self.pick("nearest", "linear"))
        return Image(y, x.channels, *sizes)

    def cut(self, x):
        axis, shape = self.between(1, 3), list(x.shape)
        start, step = self.between(0, shape[axis] // 2), self.pick(1, 1, 2)
        shape[axis] = len(range(start, shape[axis], step))
        return Image(self.net.Slice(x.name, [start], [1000], [axis], [step]), *shape[1:])

    def pad(self, x):
        top, left, bottom, right = (self.between(0, min(2, size - 1)) for size in x[2:] * 2)
        y = self.net.Pad(x.name, [0, 0, top, left, 0, 0, bottom, right], mode=self.pick("constant", "reflect", "edge"))
        return Image(y, x.channels, top + x.height + bottom, left + x.width + right)

    def swap(self, x):
        order = (0, *(self.random.permutation(3) + 1).tolist())
        return Image(self.net.Transpose(x.name, perm=order), *(x.shape[axis] for axis in order[1:]))

    def upsample(self, x):
        y = self.net.ConvTranspose(x.name, self.net.weights(x.channels, 2, 3, 2), strides=[2, 1])
        return Image(y, 2, 2 * x.height + 1, x.width + 1) if x.height < 10 else None

    def attend(self, x):
        keys = self.net.Transpose(self.same(x, x.channels).name, perm=[0, 1, 3, 2])
        scores = self.net.Softmax(self.net.Mul(self.net.MatMul(x.name, keys), 0.25), axis=-1)
        return x._replace(name=self.net.MatMul(scores, x.name))

    def recur(self, x):
        (op_type, gates), size, features = (
            self.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)),
            self.between(2, 5),
            x.channels * x.width,
        )
        steps = self.net.Reshape(self.net.Transpose(x.name, perm=[2, 0, 1, 3]), [x.height, 1, features])
        weights = [self.net.weights(gates * size, terms)[None] * 0.7 for terms in (features, size)]
        y = getattr(self.net, op_type)(steps, *weights, hidden_size=size, direction=self.pick("forward", "reverse"))
        return Image(self.net.Transpose(y, perm=[1, 3, 0, 2]), size, x.height, 1)

    def head(self, x):
        if self.chance(0.5):
            return x.name
        pooling = self.pick(self.net.GlobalAveragePool, self.net.GlobalMaxPool, None)
        flat = self.net.Flatten(pooling(x.name) if pooling else x.name)
        return self.net.dense(flat, x.channels if pooling else np.prod(x.shape), self.between(1, 9))
