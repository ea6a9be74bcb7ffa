"""The lowest versions that pyproject.toml allows. `make floors` runs the tests on them, and has found these to fail."""

import re

import pytest
from packaging.requirements import Requirement
from support.requirements import PROJECT


@pytest.mark.parametrize(("package", "version"), [("onnx", "1.20.1"), ("onnxruntime", "1.21.0"), ("pillow", "10.2.0")])
def test_a_version_that_is_known_to_fail_is_ruled_out(package, version):
    (requirement,) = re.findall(rf'"({package}>=[^"]*)"', (PROJECT / "pyproject.toml").read_text())
    assert version not in Requirement(requirement).specifier
