"""Runs the C in this process, as a shared library."""

import os
import shlex
from collections.abc import Sequence

import cffi
import numpy as np

from edgegen.graph import Array
from edgegen.runners.harness import Runner, Sources
from edgegen.runners.tools import call, find_tool

_DECLARATIONS = "void harness_reset(void); void harness_step(const float *inputs, float *outputs);"


def host_compiler() -> list[str]:
    remedy = "Install gcc or clang (on Debian: apt-get install gcc), or name a C compiler in $CC."
    program, *flags = shlex.split(os.environ.get("CC", "")) or [""]
    return [find_tool([program] if program else ["cc", "gcc", "clang"], "Running on the host", remedy), *flags]


class HostRunner(Runner):
    def __init__(self, sources: Sources, flags: Sequence[str] = ("-O2",)) -> None:
        super().__init__(sources)
        library = self.folder / "model.so"
        command = [*host_compiler(), "-std=c99", *flags, "-shared", "-fPIC", *self.c_files, "-o", library.name]
        call(command, self.folder, "The C does not compile on the host")
        self._ffi = cffi.FFI()
        self._ffi.cdef(_DECLARATIONS)
        self._library = self._ffi.dlopen(str(library))

    def run_rows(self, rows: Array) -> Array:
        results = np.empty((len(rows), sum(self.output_sizes)), np.float32)
        self._library.harness_reset()
        for row, result in zip(rows, results, strict=True):
            self._library.harness_step(self._ffi.from_buffer("float[]", row), self._ffi.from_buffer("float[]", result))
        return results
