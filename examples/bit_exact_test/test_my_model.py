"""A test to copy into a firmware project: run it with pytest, and change the paths, the options and the limits."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import edgegen

FOLDER = Path(__file__).parents[1] / "fashion_mnist"
DATA = dict(np.load(FOLDER / "test.npz"))


@pytest.fixture(scope="module")
def net():
    return edgegen.compile(FOLDER / "model.onnx", calibration=FOLDER / "calibration.npz", target="cortex-m")


def test_the_c_equals_the_reference_in_every_bit(net):
    np.testing.assert_array_equal(net.run(DATA, on="host")["scores"], net.run(DATA, on="reference")["scores"])


def test_the_c_agrees_with_the_float_model(net):
    session = onnxruntime.InferenceSession(FOLDER / "model.onnx")
    exact = np.vstack([session.run(None, {"image": image[None].astype(np.float32)})[0] for image in DATA["image"]])
    np.testing.assert_allclose(net.run(DATA, on="host")["scores"], exact, atol=0.02)


def test_it_fits_the_board(net):
    assert net.summary["arena_bytes"] <= 24 * 1024
    assert net.summary["weight_bytes"] <= 32 * 1024
