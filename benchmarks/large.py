"""Builds large networks for the host, and prints their costs and their speed beside onnxruntime's as Markdown.

    large.py [NETWORK ...]

A network is a name from large_networks.py, or a folder with model.onnx, calibration.npz and test.npz whose model has
one input and one output. By default all the named ones are measured. Times are CPU time on one thread.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import cffi
import numpy as np
import onnxruntime
from bench import print_row
from large_networks import NETWORKS

from edgegen.quantize.accuracy import sqnr_db
from edgegen.runners.host import host_compiler, native_flags

ROUNDS = 20
HEADINGS = ["Network", "Layers", "Arena B", "SQNR dB", "Run ms", "onnxruntime ms", "Speed-up", "Build", "C compiler"]
DECLARATIONS = """
    void net_run(void *arena);
    void net_set_input(void *arena, int index, const float *values);
    void net_get_output(const void *arena, int index, float *values);
"""
# A child's peak memory starts at its parent's, so a small process in between does the measuring.
METER = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Step:
    """A command that has run."""

    output: str
    cost: str

    @staticmethod
    def of(command: Sequence[str | Path]) -> "Step":
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run([sys.executable, "-c", METER, *command], capture_output=True, text=True, env=one_thread)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        output, _, usage = done.stdout.rstrip().rpartition("\n")
        seconds, peak = map(float, usage.split())
        return Step(output, f"{seconds:.0f} s, {peak / 1e9:.1f} GB")


def race(library: Path, arena_bytes: int, folder: Path) -> tuple[float, float, float]:
    """The C's SQNR over test.npz, then its best time and onnxruntime's. The two take turns, so they share any noise."""
    ffi, options = cffi.FFI(), onnxruntime.SessionOptions()
    ffi.cdef(DECLARATIONS)
    options.intra_op_num_threads = 1
    net, arena = ffi.dlopen(str(library)), ffi.new("uint8_t[]", arena_bytes)
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    name = session.get_inputs()[0].name
    samples = np.ascontiguousarray(np.load(folder / "test.npz")[name], np.float32)
    exact = np.stack([session.run(None, {name: x[None]})[0] for x in samples])
    ours = np.empty_like(exact)
    for x, y in zip(samples, ours, strict=True):
        net.net_set_input(arena, 0, ffi.from_buffer("float[]", x))
        net.net_run(arena)
        net.net_get_output(arena, 0, ffi.from_buffer("float[]", y))

    def set_input() -> None:
        net.net_set_input(arena, 0, ffi.from_buffer("float[]", samples[0]))

    timers = [
        timeit.Timer(lambda: net.net_run(arena), set_input, time.process_time),
        timeit.Timer(lambda: session.run(None, {name: samples[:1]}), timer=time.process_time),
    ]
    best = np.min([[timer.timeit(1) for timer in timers] for _ in range(ROUNDS)], axis=0)
    return sqnr_db(exact, ours), *best


def measure(network: str, work: Path) -> float:
    """Prints the network's row, and gives its speed-up."""
    folder = work / network if network in NETWORKS else Path(network)
    if network in NETWORKS:
        Step.of([sys.executable, Path(__file__).with_name("large_networks.py"), work, network])
    options = ["--calibration", folder / "calibration.npz", "--target", "host", "--name", "net", "-o", work, "--json"]
    build = Step.of([sys.executable, "-m", "edgegen", "build", folder / "model.onnx", *options])
    summary, compiler, library = json.loads(build.output), host_compiler(), work / "net.so"
    flags = ["-std=c99", "-O2", *native_flags(*compiler), "-shared", "-fPIC"]
    compiled = Step.of([*compiler, *flags, work / "net.c", "-o", library])
    sqnr, ours, theirs = race(library, summary["arena_bytes"], folder)
    sizes = [str(len(summary["layers"])), f"{summary['arena_bytes']:,}", f"{sqnr:.1f}"]
    times = [f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{theirs / ours:.2f}x"]
    print_row([folder.resolve().name, *sizes, *times, build.cost, compiled.cost])
    return theirs / ours


def main(networks: list[str]) -> None:
    if not all(network in NETWORKS or (Path(network) / "model.onnx").exists() for network in networks):
        sys.exit(f"{__doc__}\nNames: {', '.join(NETWORKS)}")
    print_row(HEADINGS)
    print_row(["---", *["---:"] * len(HEADINGS[1:])])
    speedups = []
    for network in networks:
        with tempfile.TemporaryDirectory(prefix="edgegen_") as work:
            speedups.append(measure(network, Path(work)))
    print(
        f"\nGeometric mean of the speed-ups over onnxruntime {onnxruntime.__version__}: {geometric_mean(speedups):.2f}x"
    )


if __name__ == "__main__":
    main(sys.argv[1:] or list(NETWORKS))
