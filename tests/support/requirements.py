"""Skips a test, with the reason, on a machine that lacks what it needs. In CI such a skip is a failure."""

import os
import shutil
from pathlib import Path

import onnxruntime
import pytest
from packaging.version import Version

PROJECT = Path(__file__).parents[2]
_ALLOWED = {"unit": set(), "host": {"cc", "gcc"}}


def needs_onnxruntime(version, fault):
    """Python 3.10 has no onnxruntime after 1.23, so no floor can rule the faults of that oracle out."""
    is_older = Version(onnxruntime.__version__) < Version(version)
    return pytest.mark.skipif(is_older, reason=f"onnxruntime before {version} {fault}")


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_tools(*programs):
    """A test's folder says what it may need, so that `make quick` runs with only a C compiler."""
    folder = Path(os.environ.get("PYTEST_CURRENT_TEST", "").partition("::")[0]).parent.name
    assert set(programs) <= _ALLOWED.get(folder, set(programs)), f"a test that needs {programs} is not for {folder}/"
    for program in programs:
        require(shutil.which(program), f"{program} is not installed")


def require_emulator():
    require_tools("arm-none-eabi-gcc", "qemu-system-arm")


def require_rv32():
    require_tools("riscv64-unknown-elf-gcc", "qemu-system-riscv32")
