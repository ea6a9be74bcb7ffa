"""`--input-type int8|int16`: a sensor's counts are copied in as they are."""

import pytest
from support.checks import check, sources_of
from support.networks import padded


@pytest.mark.parametrize(("dtype", "target"), [("int8", "cortex-m"), ("int16", "cortex-m"), ("int16", "host")])
def test_full_scale_gives_the_same_bits_everywhere(dtype, target):
    net, y = padded()
    on = ["host", "cortex-m0", "cortex-m4", "cortex-m55"] if target == "cortex-m" else ["host"]
    options = {"input_type": dtype, "input_range": "-4:4", "input_layout": "channels-last", "target": target}
    compilation = check(net, y, min_db=35, on=on, **options)
    assert f"typedef {dtype}_t net_input_0_t;" in sources_of(compilation).header
