"""Convolutions whose filter or bias depends on the model's input."""

import numpy as np
import pytest
from support.checks import check
from support.models import Net

from edgegen.graph import Window, WindowAxis
from edgegen.primitives import Correlation


def test_other_computed_operands():
    net = Net()
    x, filters, bias = net.input(1, 4, 5, 4), net.input(4, 3, 3, 2), net.input(6)
    outputs = [
        net.ConvTranspose(x, filters, bias, group=2, strides=[2, 3], pads=[1, 0, 0, 1]),
        net.Conv(x, net.weights(6, 4, 2, 2), bias),
        net.Conv(net.weights(1, 3, 6, 6), filters),
    ]
    check(net, *outputs)


def test_wide_operands_where_the_accuracy_needs_them():
    net = Net()
    check(net, net.Conv(net.input(1, 4, 6, 6), net.input(2, 4, 3, 3)), accuracy=95, min_db=95)


def test_the_backward_pass_is_the_transpose():
    random, op = np.random.default_rng(0), Correlation(Window(WindowAxis(2, 2), WindowAxis(3, 1, 2)), groups=2)
    operands = [random.standard_normal(shape) for shape in [(3, 2, 6, 7, 4), (3, 6, 2, 3, 2)]]
    gradient = random.standard_normal((result := op.evaluate(*operands)).shape)
    for operand, of_operand in zip(operands, op.backward(gradient, operands, operands), strict=True):
        assert (operand * of_operand).sum() == pytest.approx((result * gradient).sum())
