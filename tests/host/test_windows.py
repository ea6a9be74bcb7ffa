"""Convolution and pooling with all their attributes."""

import pytest
from support.checks import check
from support.models import Net


@pytest.mark.parametrize(
    ("shape", "filters", "kernel", "attributes"),
    [
        ((1, 3, 9, 8), 5, (3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 4, 9, 8), 6, (3, 2), {"strides": [2, 3], "pads": [0, 2, 1, 0]}),
        ((1, 4, 9, 8), 4, (3, 3), {"dilations": [2, 3], "pads": [2, 3, 2, 3]}),
        ((1, 6, 7, 7), 6, (3, 3), {"group": 6, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ((1, 3, 7, 7), 6, (2, 2), {"group": 3, "auto_pad": "SAME_LOWER"}),
        ((1, 6, 5, 5), 4, (3, 3), {"group": 2, "auto_pad": "VALID"}),
        ((1, 2, 4, 4), 2, (1, 1), {"pads": [2, 2, 2, 2]}),
        ((3, 2, 5, 5), 3, (3, 3), {"pads": [1, 0, 1, 0]}),
        ((1, 5, 20), 7, (5,), {"pads": [4, 0], "dilations": [2]}),
        ((1, 4, 1, 12), 4, (1, 3), {"strides": [1, 2]}),
    ],
)
def test_conv(shape, filters, kernel, attributes):
    net = Net()
    check(net, net.conv(net.input(*shape), shape[1], filters, kernel, **attributes), min_db=60)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((1, 3, 8, 8), {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ((1, 4, 8, 7), {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
        ((1, 2, 6, 7), {"kernel_shape": [3, 2], "pads": [1, 1, 1, 0]}),
        ((1, 2, 7, 7), {"kernel_shape": [2, 2], "dilations": [2, 3]}),
        ((2, 2, 7, 6), {"kernel_shape": [3, 3], "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ((1, 3, 11), {"kernel_shape": [3], "strides": [2], "pads": [1, 1]}),
        ((1, 3, 1, 11), {"kernel_shape": [1, 4], "pads": [0, 2, 0, 1]}),
        ((1, 3, 5, 4), {"kernel_shape": [5, 4]}),
    ],
)
def test_pooling(op_type, shape, attributes):
    net = Net(opset=19)
    check(net, getattr(net, op_type)(net.input(*shape), **attributes), min_db=60)


def test_average_pool_counts_declared_padding_but_not_that_of_ceil_mode():
    net = Net(opset=19)
    attributes = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}
    check(net, net.AveragePool(net.input(1, 2, 6, 7), count_include_pad=1, **attributes), min_db=60)
