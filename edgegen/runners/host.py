"""Runs the C as a shared library: in this process, or in another if it may crash."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec

import numpy as np

from edgegen.graph import Array
from edgegen.runners import library
from edgegen.runners.harness import Runner, Sources
from edgegen.runners.tools import call, find_tool

_COMPILERS = ("cc", "gcc", "clang")
# Compilers differ by processor in which of these they take. 32-bit Arm needs -mfpu to turn NEON on.
_NATIVE = (("-mcpu=native", "-mfpu=auto"), ("-march=native",), ("-mcpu=native",))
# On Linux a library's own functions otherwise lose to the process's, such as glibc's `svc_run`.
_SHARED = ("-shared", "-fPIC", *(["-Wl,-Bsymbolic"] if sys.platform == "linux" else []))


def host_compiler() -> list[str]:
    """The command in $CC, or else the system's compiler, or else that of the `ziglang` package."""
    program, *flags = shlex.split(os.environ.get("CC", "")) or [""]
    if not program and not any(map(shutil.which, _COMPILERS)) and find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    remedy = "Install gcc or clang (on Debian: apt-get install gcc), run `pip install ziglang`, or name one in $CC."
    return [find_tool([program] if program else _COMPILERS, "Running on the host", remedy), *flags]


@cache
def native_flags(*compiler: str) -> tuple[str, ...]:
    """The flags that let `compiler` use this processor's vector unit. None if its own flags name a processor."""

    def takes(flags: Sequence[str]) -> bool:
        command = [*compiler, *flags, "-Werror", "-x", "c", "-E", "-"]
        try:
            return subprocess.run(command, input=b"", capture_output=True).returncode == 0
        except OSError:  # compiling reports this
            return False

    return () if any(word.startswith(("-march", "-mcpu")) for word in compiler) else next(filter(takes, _NATIVE), ())


class HostRunner(Runner):
    """By default optimised for this processor, so that it runs the vector kernels that the file has for it."""

    def __init__(self, sources: Sources, flags: Sequence[str] | None = None) -> None:
        super().__init__(sources)
        self._path, compiler = self.folder / "model.so", host_compiler()
        self.flags = ["-std=c99", *(["-O2", *native_flags(*compiler)] if flags is None else flags)]
        command = [*compiler, *self.flags, *_SHARED, *self.c_files, "-o", self._path.name]
        call(command, self.folder, "The C does not compile on the host")
        self._library = None if sources.may_crash else library.SharedLibrary(self._path)

    def run_rows(self, rows: Array) -> Array:
        sizes = len(rows), rows.itemsize * sum(self.output_sizes)
        results = self._library.run(rows.data, *sizes) if self._library else self._run_apart(rows, *sizes)
        return np.frombuffer(results, np.float32).reshape(len(rows), -1)

    def _run_apart(self, rows: Array, *sizes: int) -> bytearray:
        rows.tofile(self.folder / library.INPUTS)
        call([sys.executable, library.__file__, self._path, *map(str, sizes)], self.folder, "The C crashed on the host")
        return bytearray((self.folder / library.OUTPUTS).read_bytes())
