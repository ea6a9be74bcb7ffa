"""Prints the CPU time of `edgegen build` as Markdown, to show how it grows with the model.

    build_time.py [FOLDER ...]

With no folders it makes its own models, and builds each at one size and at ten times that size.

A folder holds model.onnx and calibration.npz, and perhaps a case.json whose "options" are a list of words for
`edgegen build`. More words may follow the folder in the same argument, as in "path/to/folder --ram 1". Each folder's
time is given as a multiple of the first one's.
"""

import argparse
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from bench import print_row
from network import Network

CHANNELS = 8
SAMPLES = 2


def conv(net: Network, x: str) -> str:
    """Its weights are near the identity, so that a signal neither dies nor explodes in hundreds of layers."""
    weights = 0.1 * net.weights(CHANNELS, CHANNELS, 3)
    weights[:, :, 1] += np.eye(CHANNELS)
    return net.add("Relu", net.add("Conv", x, weights, pads=[1, 1]))


# Each of these saves a model of the given size in a folder, and gives the options to build it with.
Maker = Callable[[int, Path], list[str]]


def wide(branches: int, folder: Path) -> list[str]:
    net = Network(CHANNELS, 16)
    net.save(
        net.add("Concat", *(conv(net, "x") for _ in range(branches)), axis=1), folder, calibration=net.noise(SAMPLES)
    )
    return []


def deep(layers: int, folder: Path) -> list[str]:
    net, x = Network(CHANNELS, 16), "x"
    for _ in range(layers):
        x = conv(net, x)
    net.save(x, folder, calibration=net.noise(SAMPLES))
    return []


def long_sequence(steps: int, folder: Path) -> list[str]:
    net, x = Network(CHANNELS, steps), "x"
    for _ in range(4):
        x = conv(net, x)
    net.save(net.add("GlobalAveragePool", x), folder, calibration=net.noise(SAMPLES))
    return []


def long_sequence_in_little_ram(steps: int, folder: Path) -> list[str]:
    """There is room for the input and a few rows, so all the layers must run in one pipeline."""
    input_bytes = 2 * CHANNELS * steps
    return [*long_sequence(steps, folder), "--ram", str(input_bytes + 512)]


MODELS: list[tuple[str, Maker, int]] = [
    ("Parallel branches", wide, 100),
    ("Layers in a chain", deep, 100),
    ("Steps of a sequence", long_sequence, 20_000),
    ("Steps of a sequence, under a tight `--ram`", long_sequence_in_little_ram, 2000),
]


def command_seconds(arguments: Sequence[str]) -> float:
    """Of the whole command, on one thread. `--ram 1` asks for the least RAM, so that refusal is timed too."""
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    before = _cpu_seconds_of_children()
    done = subprocess.run([sys.executable, "-m", "edgegen", *arguments], capture_output=True, text=True, env=one_thread)
    if done.returncode and "does not fit --ram 1." not in done.stderr:
        sys.exit(f"edgegen {shlex.join(arguments)} failed:\n{done.stderr}")
    return _cpu_seconds_of_children() - before


def build_seconds(folder: Path, options: Sequence[str]) -> float:
    with tempfile.TemporaryDirectory() as output:
        files = [str(folder / "model.onnx"), "--calibration", str(folder / "calibration.npz"), "-o", output]
        return command_seconds(["build", *files, *options])


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def made_model_seconds(make: Maker, size: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return build_seconds(Path(folder), ["--target", "cortex-m4", *make(size, Path(folder))])


def print_growth() -> None:
    """The growth leaves out the time of a trivial build, which is mostly Python's start."""
    start = made_model_seconds(deep, 1)
    print(f"A model of one layer builds in {start:.1f} s.\n")
    print_row(["What grows", "Size", "CPU s", "At 10 times the size", "Growth"])
    print_row(["---", "---:", "---:", "---:", "---:"])
    for name, make, size in MODELS:
        small, large = made_model_seconds(make, size), made_model_seconds(make, 10 * size)
        growth = f"{(large - start) / (small - start):.0f}x" if small > start else ""
        print_row([name, f"{size:,}", f"{small:.1f}", f"{large:.1f}", growth])


def case_seconds(argument: str) -> float:
    path, *extra = [argument] if Path(argument).is_dir() else shlex.split(argument)
    case = Path(path, "case.json")
    options = json.loads(case.read_bytes()).get("options", []) if case.exists() else []
    return build_seconds(Path(path), [*(word.replace("{case}", path) for word in options), *extra])


def print_cases(arguments: Sequence[str]) -> None:
    times = [case_seconds(argument) for argument in arguments]
    print_row(["Folder", "CPU s", "Times the first"])
    print_row(["---", "---:", "---:"])
    for argument, seconds in zip(arguments, times, strict=True):
        print_row([argument, f"{seconds:.1f}", f"{seconds / times[0]:.1f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", metavar="FOLDER")
    if folders := parser.parse_args().folders:
        print_cases(folders)
    else:
        print_growth()


if __name__ == "__main__":
    main()
