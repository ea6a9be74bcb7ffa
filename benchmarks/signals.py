"""Prints the cycles and RAM of one hop under --slide or --stream, beside those of the whole window or clip.

    signals.py [--on WHERE ...] ["FOLDER --slide 1:1" ...]

With no folders it makes its own models, with random weights. A folder holds model.onnx and calibration.npz, and the
options for one hop follow it in the same argument.
"""

import argparse
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from bench import Failed, cell, edgegen, print_row
from network import Network

from edgegen.runners.emulator import CORES
from edgegen.targets.flashes import PARTS

# Each of these saves a model in a folder, and gives the options for one hop.
Maker = Callable[[Path], str]


def wake_word(folder: Path) -> str:
    net, x, channels = Network(40, 30), "x", 40
    for taps, filters in [(3, 128), (5, 128), (10, 128), (15, 32)]:
        x = net.add("Relu", net.conv1d(net.conv1d(x, channels, channels, taps, group=channels), channels, filters))
        channels = filters
    net.save(net.conv1d(x, channels, 3), folder)
    return "--slide 2:1"


def activity(folder: Path) -> str:
    net, x, channels = Network(6, 128), "x", 6
    for filters in (32, 64, 64):
        x = net.add("Relu", net.conv1d(x, channels, filters, 5, pads=[2, 2]))
        x, channels = net.add("MaxPool", x, kernel_shape=[2], strides=[2]), filters
    net.save(net.conv1d(net.add("GlobalAveragePool", x), channels, 6), folder)
    return "--slide 2:8"


def wavenet(folder: Path) -> str:
    net = Network(1, 1024)
    x = net.conv1d("x", 1, 8)
    for dilation in (1 << power for power in range(7)):
        gates = [net.conv1d(x, 8, 8, 3, dilations=[dilation], pads=[2 * dilation, 0]) for _ in range(2)]
        x = net.add("Add", x, net.conv1d(net.add("Mul", net.add("Tanh", gates[0]), net.add("Sigmoid", gates[1])), 8, 8))
    net.save(net.conv1d(x, 8, 1), folder)
    return "--stream 2:32"


def denoiser(folder: Path) -> str:
    net = Network(32, 50)
    x = net.add("Transpose", net.add("Relu", net.conv1d("x", 32, 48, 5, pads=[2, 2])), perm=[2, 0, 1])
    weights = [net.weights(3 * 64, inputs)[None] for inputs in (48, 64)]
    x = net.add("Squeeze", net.add("GRU", x, *weights, hidden_size=64, linear_before_reset=1), np.array([1]))
    net.save(
        net.add("Mul", "x", net.add("Sigmoid", net.conv1d(net.add("Transpose", x, perm=[1, 2, 0]), 64, 32))), folder
    )
    return "--stream 2:1"


MAKERS: dict[str, Maker] = {
    "Wake word: unpadded separable convolutions, 30 frames": wake_word,
    "Activity: padded convolutions and a mean, 128 steps": activity,
    "WaveNet: dilations 1 to 64, 1,024 samples": wavenet,
    "Denoiser: a look-ahead and a GRU, 50 frames": denoiser,
}


def print_model(name: str, folder: Path, by_hops: Sequence[str], places: Sequence[str]) -> None:
    job = [folder / "model.onnx", "--calibration", folder / "calibration.npz"]
    values = {index + 1 for index, word in enumerate(by_hops) if word in ("--slide", "--stream")}
    at_once = [word for index, word in enumerate(by_hops) if not {index, index + 1} & values]
    for place in places:
        hop, whole = (edgegen("profile", *job, *options, "--on", place) for options in (by_hops, at_once))
        time = next(port["time"] for port in hop["inputs"] if port["time"])
        # A slide spares a whole window at each hop. A stream does a clip's work once, as the plain build does.
        runs = time["length"] / time["hop"] if hop["signal"]["kind"] == "stream" else 1
        figures = [hop["cycles"], whole["cycles"]]
        rams = [each["arena_bytes"] + each["state_bytes"] for each in (hop, whole)]
        speed_up = f"{whole['cycles'] / runs / hop['cycles']:.2f}x"
        print_row([name, f"`{shlex.join(by_hops)}`", place, *map(cell, figures), speed_up, *map(cell, rams)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", type=shlex.split, metavar="FOLDER")
    parser.add_argument("--on", choices=[*PARTS, *CORES], action="append", help="by default cortex-m4 and stm32l4")
    arguments = parser.parse_args()
    if not all({"--slide", "--stream"} & set(words) for words in arguments.jobs):
        parser.error("give --slide or --stream after each folder, in the same argument")
    places = arguments.on or ["cortex-m4", "stm32l4"]
    print_row(["Model", "Options", "On", "Cycles a hop", "Whole", "Speed-up", "RAM B", "Whole"])
    print_row([*["---"] * 3, *["---:"] * 5])
    try:
        for folder, *options in arguments.jobs:
            print_model(Path(folder).resolve().name, Path(folder), options, places)
        for name, make in {} if arguments.jobs else MAKERS.items():
            with tempfile.TemporaryDirectory() as folder:
                print_model(name, Path(folder), make(Path(folder)).split(), places)
    except Failed as failure:
        print(failure, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
