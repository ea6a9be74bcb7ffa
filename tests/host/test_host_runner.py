"""The host's compiler, and its flags."""

import shutil
from importlib.util import find_spec

import numpy as np
import pytest
from support.checks import compiled, inputs_of, sources_of
from support.models import Net
from support.requirements import require
from support.vectors import picked_kernels, require_feature

from edgegen.errors import EdgegenError
from edgegen.quantize import run_reference
from edgegen.runners.host import HostRunner, host_compiler, native_flags


@pytest.fixture
def compilation():
    net = Net()
    return compiled(net.model(net.conv(net.input(1, 4, 5, 5), 4, 9, (3, 3))), net.samples(), target="host")


@pytest.fixture
def no_system_compiler(monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(shutil, "which", lambda name: None)


def assert_runs(runner, compilation):
    inputs = inputs_of(compilation)
    np.testing.assert_array_equal(runner.run(inputs)[0], run_reference(compilation.program.model, inputs)[0])


def test_runs_the_vector_kernels(compilation):
    require_feature("avx2")
    runner = HostRunner(sources_of(compilation))
    assert picked_kernels([*host_compiler(), *runner.flags], runner.folder) in ("AVX2", "AVX512")
    assert_runs(runner, compilation)


def test_a_model_may_be_named_like_a_function_of_the_c_library(compilation):
    """A support vector classifier is often saved as svc.onnx, and glibc has an `svc_run`."""
    inputs = inputs_of(compilation)
    got = HostRunner(sources_of(compilation, "svc")).run(inputs)
    np.testing.assert_array_equal(got, run_reference(compilation.program.model, inputs))


def test_a_processor_named_in_cc_is_kept():
    assert native_flags("cc", "-march=x86-64") == ()


def test_falls_back_on_ziglang(compilation, no_system_compiler):
    require(find_spec("ziglang"), "ziglang is not installed")
    assert host_compiler()[-2:] == ["ziglang", "cc"]
    assert_runs(HostRunner(sources_of(compilation)), compilation)


def test_no_compiler_at_all(no_system_compiler, monkeypatch):
    monkeypatch.setattr("edgegen.runners.host.find_spec", lambda name: None)
    with pytest.raises(EdgegenError, match="pip install ziglang"):
        host_compiler()
