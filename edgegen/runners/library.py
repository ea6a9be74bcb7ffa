"""Calls a compiled harness through cffi. As a program, which starts without edgegen, it does so on files:

library.py LIBRARY SAMPLES OUTPUT_BYTES
"""

import sys
from pathlib import Path

import cffi

INPUTS, OUTPUTS = "inputs.bin", "outputs.bin"


class SharedLibrary:
    def __init__(self, path: Path) -> None:
        self._ffi = cffi.FFI()
        self._ffi.cdef("void harness_reset(void); void harness_step(const float *inputs, float *outputs);")
        self._library, self._floats = self._ffi.dlopen(str(path)), self._ffi.typeof("float[]")

    def run(self, inputs: bytes | memoryview, samples: int, output_bytes: int) -> bytearray:
        """Both hold float32 values, sample after sample. `output_bytes` are those of one sample."""
        outputs = bytearray(samples * output_bytes)
        x, y = self._ffi.from_buffer(self._floats, inputs), self._ffi.from_buffer(self._floats, outputs)
        self._library.harness_reset()
        for sample in range(samples):
            self._library.harness_step(x + sample * len(x) // samples, y + sample * len(y) // samples)
        return outputs


if __name__ == "__main__":
    Path(OUTPUTS).write_bytes(SharedLibrary(Path(sys.argv[1])).run(Path(INPUTS).read_bytes(), *map(int, sys.argv[2:])))
