"""Quantized .tflite files, and those that cannot be compiled."""

import numpy as np
import pytest
from support.checks import assert_bit_exact, assert_close, compiled
from support.command import edgegen
from support.tflite_files import FLAVOURS, Subgraph, quantized_net, run_litert

from edgegen.quantize import run_reference
from edgegen.quantize.accuracy import sqnr_db


@pytest.mark.parametrize("type", FLAVOURS)
def test_a_quantized_file_needs_no_calibration_and_keeps_its_input(type, tmp_path):
    (g, y, _), (input_step, step, zero, _) = quantized_net(type), FLAVOURS[type]
    path, limits = g.save(tmp_path, y), np.iinfo(type)
    compilation = compiled(path)
    ((port, tensor),) = (model := compilation.program.model).input_tensors
    assert (port.name, tensor.format.dtype) == ("image", type)
    np.testing.assert_allclose(port.conversion(tensor.format), [input_step, -zero * input_step], rtol=1e-6)

    integers = g.random.choice([limits.min, zero, limits.max], (16, 1, 8, 6, 3))  # far louder than a made-up sample
    reals = ((integers - zero) * input_step).astype(np.float32)
    (theirs,), (ours,) = run_litert(path, [integers]), run_reference(model, [reals])
    assert sqnr_db((theirs.astype(int) - zero) * step, ours) > 30  # LiteRT rounds to the file's steps
    assert_close(compilation, 55, reals)
    assert_bit_exact(compilation, on=("host", "cortex-m0", "cortex-m4", "cortex-m55"))
    assert edgegen("build", path, "-o", tmp_path / "out", "--json").json["warnings"] == []


def test_weights_off_centre_are_bytes_too(tmp_path):
    g, grid = Subgraph(), {"type": "uint8", "scale": 0.1, "zero": 100}
    weights = g.constant(g.random.integers(1, 256, (8, 3, 3, 6)).astype(np.uint8), scale=3e-4, zero=170)
    operands = [g.input(1, 4, 4, 6, **grid), weights, g.constant(np.arange(8, dtype=np.int32) << 12, scale=3e-5)]
    y = g.op("CONV_2D", operands, g.tensor(1, 4, 4, 8, **grid), "Conv2D", StrideH=1, StrideW=1)
    compilation = compiled(g.save(tmp_path, y))
    assert [node.op.encoding.bits for node in compilation.program.model.graph.nodes if node.macs] == [8]
    assert_close(compilation, 65)
    assert_bit_exact(compilation, on=("host", "cortex-m0", "cortex-m4", "cortex-m55"))
