"""Runs the command line, and has models on disk for it."""

import io
import json
import os
import re
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import onnx
import pytest

from edgegen.cli import main
from edgegen.data import npz_bytes
from support.models import Net
from support.requirements import PROJECT

EXAMPLE = PROJECT / "examples" / "fashion_mnist"


@dataclass
class Said:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def edgegen(*arguments, status=0):
    """In this process, which saves starting Python."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err, pytest.raises(SystemExit) as end:
        main(list(map(str, arguments)))
    said = Said(end.value.code, out.getvalue(), err.getvalue())
    assert said.status == status, said.err
    return said


def edgegen_process(*arguments, **environment):
    command = [sys.executable, "-m", "edgegen", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, env=os.environ | environment, timeout=300)
    return Said(done.returncode, done.stdout.decode(), done.stderr.decode())


def saved(folder, net, *outputs, samples=8):
    """The arguments that name a model and its calibration."""
    onnx.save(net.model(*outputs), folder / "net.onnx")
    (folder / "samples.npz").write_bytes(npz_bytes(net.samples(samples)))
    return [folder / "net.onnx", "--calibration", folder / "samples.npz"]


def small_cnn(folder, names=("first", "second", "third"), output="scores"):
    """Its layers are a change of layout, three convolutions, a mean, a dense layer and a softmax."""
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 24, 8), 3, 8, (3, 3), pads=[1] * 4, name=names[0]))
    x = net.Relu(net.conv(x, 8, 16, (3, 3), pads=[1] * 4, name=names[1]))
    x = net.Relu(net.conv(x, 16, 12, name=names[2]))
    x = net.dense(net.Flatten(net.GlobalAveragePool(x)), 12, 5)
    return saved(folder, net, net.Softmax(x, outputs=[output]))


def layer_called(result, onnx_name):
    (layer,) = (each for each in result["layers"] if onnx_name in each["onnx_names"] and each["macs"])
    return layer


def spoil_weights(c_file, layer_index):
    """Changes the first line of the layer's weights, for each instruction set."""

    def flipped(match):
        return match[1] + re.sub(
            r"(-?)(\d+)", lambda number: "-" * (not number[1]) + str(int(number[2]) // 2), match[2]
        )

    pattern = rf"(/\* [a-z]+_{layer_index}_(?!bias)\w+ \*/\n +\{{)(.*)"
    text, count = re.subn(pattern, flipped, c_file.read_text())
    assert count
    c_file.write_text(text)
