"""Runs the C of the host and cortex-a targets on each of their instruction sets."""

import platform
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from edgegen.quantize import run_reference
from edgegen.runners import Runner
from edgegen.runners.emulator import FIRMWARE
from edgegen.runners.tools import call
from support.checks import GCC_SANITIZERS, STRICT, inputs_of, sources_of, with_extremes
from support.requirements import require, require_tools

SANITIZED = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
VNNI = ("-mavx512bw", "-mavx512vnni")
SIMDE = ("-isystem", Path(__file__).with_name("simde_avx512"), "-D__AVX512BW__", "-D__AVX512VNNI__", "-Wno-psabi")


@dataclass(frozen=True)
class Machine:
    kernels: str  # the instruction set that the compiler's macros should pick
    compiler: tuple
    emulator: tuple = ()
    feature: str = ""  # that this processor must have


MACHINES = {
    "plain": Machine("PORTABLE", ("gcc", "-DEDGEGEN_PORTABLE", *GCC_SANITIZERS)),
    "sse2": Machine("SSE2", ("clang", "-O1"), feature="sse2"),
    "avx2": Machine("AVX2", ("gcc", "-O2", "-mavx2"), feature="avx2"),
    "avx2 sanitized": Machine("AVX2", ("clang", "-O0", "-mavx2", *SANITIZED), feature="avx2"),
    "avx512": Machine("AVX512", ("gcc", "-O2", *VNNI), feature="avx512_vnni"),
    "avx512 in plain C": Machine("AVX512", ("clang", "-O0", "-mavx2", *SIMDE), feature="avx2"),
    "aarch64": Machine("NEON", ("aarch64-linux-gnu-gcc", "-O2", "-static"), ("qemu-aarch64",)),
    "armv7": Machine("NEON", ("arm-linux-gnueabihf-gcc", "-O2", "-mfpu=neon", "-static"), ("qemu-arm",)),
}


def require_x86():
    if platform.machine() != "x86_64":
        pytest.skip("this is no x86-64 processor")


def require_feature(feature):
    """No package can supply a processor, so this skips in CI too."""
    cpu = Path("/proc/cpuinfo")
    if feature and not (cpu.exists() and feature in cpu.read_text().split()):
        pytest.skip(f"this processor lacks {feature}")


def picked_kernels(compiler, folder):
    macros = call([*compiler, "-E", "-dM", "net.c"], folder, "The C does not compile")
    return re.search(r"#define KERNELS KERNELS_(\w+)", macros)[1]


class ProgramRunner(Runner):
    def __init__(self, sources, machine):
        require_feature(machine.feature)
        require_tools(machine.compiler[0], *machine.emulator)
        if SIMDE[1] in machine.compiler:
            require(Path("/usr/include/simde").exists(), "SIMDe is not installed")
        super().__init__(sources)
        self._emulator = machine.emulator
        assert picked_kernels(machine.compiler, self.folder) == machine.kernels
        sizes = [f"-DINPUT_VALUES={sum(self.input_sizes)}", f"-DOUTPUT_VALUES={sum(self.output_sizes)}"]
        command = [*machine.compiler, "-std=c99", *STRICT, *sizes, *self.c_files, FIRMWARE / "main.c", "-o", "program"]
        call(command, self.folder, "The C does not compile")

    def run_rows(self, rows):
        rows.tofile(self.folder / "inputs.bin")
        call([*self._emulator, self.folder / "program"], self.folder, "The C failed")
        return np.fromfile(self.folder / "outputs.bin", np.float32).reshape(len(rows), -1)


def assert_bit_exact_on(machine, compilation, *flags):
    """On a few samples and on extremes, and without a warning."""
    inputs = with_extremes(compilation, inputs_of(compilation))
    machine = replace(MACHINES[machine], compiler=(*MACHINES[machine].compiler, *flags))
    results = ProgramRunner(sources_of(compilation), machine).run(inputs)
    for index, (got, wanted) in enumerate(zip(results, run_reference(compilation.program.model, inputs), strict=True)):
        np.testing.assert_array_equal(got, wanted, err_msg=f"output {index}")
