"""Convolutions whose filter or bias depends on the model's input."""

import pytest
from support.checks import check
from support.models import Net

# The shapes of the image and of the filter, and the attributes
CONVOLUTIONS = {
    "depthwise": ((1, 7, 9, 8), (7, 1, 4, 3), {"group": 7}),
    "dense": ((2, 3, 7, 9), (5, 3, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}),
    "grouped": ((1, 4, 5, 8), (6, 2, 2, 2), {"group": 2, "strides": [1, 2]}),
    "two filters a channel": ((1, 3, 5, 5), (6, 1, 3, 3), {"group": 3}),
    "pointwise": ((1, 6, 4, 3), (5, 6, 1, 1), {}),
    "signal": ((1, 2, 40), (3, 2, 9), {"auto_pad": "SAME_UPPER", "strides": [3]}),
    "volume": ((1, 2, 4, 4, 4), (2, 2, 2, 3, 2), {"pads": [1, 0, 0, 0, 1, 0]}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_computed_filter(name):
    net, (image, filters, attributes) = Net(), CONVOLUTIONS[name]
    y = net.Conv(net.input(*image), net.input(*filters), net.weights(filters[0]), **attributes)
    check(net, net.Relu(y), on=("host", "cortex-m4") if name == "dense" else ("host",))
