"""Dead channels, int8 weights and the weight budget."""

import numpy as np
from support.checks import check
from support.models import Net


def test_int8_weights_on_features_in_different_units():
    net, units = Net(), np.geomspace(1e-3, 1e4, 8)
    y = net.dense(net.Div(net.input(1, 8), units), 8, 6)
    data = {name: (x * units).astype(np.float32) for name, x in net.samples().items()}
    check(net, y, data=data, min_db=30, on=("host", "cortex-m4"), weights="int8")
