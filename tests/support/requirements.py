"""Skips a test, with the reason, on a machine that lacks what it needs. In CI such a skip is a failure."""

import os
import shutil
from pathlib import Path

import onnxruntime
import pytest
from packaging.version import Version

PROJECT = Path(__file__).parents[2]

# Python 3.10 has no later onnxruntime, so no floor can rule this out. A build then warns that it had no oracle.
needs_recent_onnxruntime = pytest.mark.skipif(
    Version(onnxruntime.__version__) < Version("1.24"), reason="this onnxruntime cannot run the newest opsets"
)


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_tools(*programs):
    for program in programs:
        require(shutil.which(program), f"{program} is not installed")


def require_emulator():
    require_tools("arm-none-eabi-gcc", "qemu-system-arm")


def require_rv32():
    require_tools("riscv64-unknown-elf-gcc", "qemu-system-riscv32")
