"""Networks of ImageNet's size go the whole way, from ONNX to C that runs on the host."""

import subprocess
import sys

import numpy as np
import pytest
from support.checks import STRICT, compiled, inputs_of, sources_of
from support.requirements import PROJECT

from edgegen.quantize import run_reference
from edgegen.quantize.accuracy import sqnr_db
from edgegen.runners.host import HostRunner, host_compiler, native_flags


@pytest.mark.parametrize(("name", "largest_arena"), [("mobilenet_v1", 1_750_000), ("resnet18_v2", 2_100_000)])
def test_large_network(tmp_path, name, largest_arena):
    subprocess.run([sys.executable, PROJECT / "benchmarks/large_networks.py", tmp_path, name], check=True)
    folder = tmp_path / name
    compilation = compiled(folder / "model.onnx", folder / "calibration.npz", target="host")
    program, sources = compilation.program, sources_of(compilation)
    assert program.plan.arena_bytes <= largest_arena
    assert len(program.plan.layers) <= 31
    # One copy of the weights takes about three characters a byte.
    assert len(sources.source) < 4 * program.weight_bytes

    inputs = inputs_of(compilation, folder / "test.npz")
    (results,) = HostRunner(sources, ["-O2", *STRICT, *native_flags(*host_compiler())]).run(inputs)
    np.testing.assert_array_equal(results, run_reference(program.model, inputs)[0])
    (exact,), _ = compilation.real.outputs(inputs)
    assert sqnr_db(exact, results) >= 25
