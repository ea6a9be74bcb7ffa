"""Each pass keeps a graph legal and keeps its meaning, and together they fuse what they should."""

import pytest
from support.checks import check, layer_types
from support.models import Net
from support.networks import batch_norm


@pytest.mark.parametrize("pooling", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("batch", [1, 2])
def test_a_batch_norm_and_a_relu_after_a_pooling_are_part_of_it(pooling, batch):
    net = Net()
    y = getattr(net, pooling)(
        net.conv(net.input(batch, 1, 9, 6), 1, 4), kernel_shape=[3, 3], strides=[2, 1], pads=[1] * 4
    )
    y = net.conv(net.Relu(batch_norm(net, y, 4)), 4, 1)
    assert layer_types(check(net, y, on=["host", "cortex-m4"])) == ["conv", "scaled_pool", "conv"]
