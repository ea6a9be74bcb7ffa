"""Prints what edgegen itself costs, apart from any model: the start of the command line, and a call from Python."""

import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from build_time import command_seconds, deep, made_model_seconds
from network import Network

import edgegen

CALLS, REPEATS = 2000, 9


def milliseconds(call: Callable[[], object]) -> float:
    call()
    return min(timeit.repeat(call, number=CALLS, repeat=REPEATS)) / CALLS * 1000


def main() -> None:
    print(f"edgegen --help: {command_seconds(['--help']):.2f} s of CPU time")
    print(f"A build of one layer: {made_model_seconds(deep, 1):.2f} s")
    net, sample = Network(16), np.zeros((1, 16), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        net.save(net.add("Relu", "x"), Path(folder), calibration=net.noise(16))
        model = Path(folder, "model.onnx")
        ours = edgegen.compile(model, calibration=Path(folder, "calibration.npz"), target="host")
        theirs = onnxruntime.InferenceSession(model)
    print(f'Network.run(on="host") of a ReLU: {milliseconds(lambda: ours.run(sample, on="host")):.3f} ms')
    print(f"onnxruntime: {milliseconds(lambda: theirs.run(None, {'x': sample})):.3f} ms")


if __name__ == "__main__":
    main()
