"""Support vector machines, as scikit-learn trains and exports them."""

import numpy as np
import onnx
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, OneClassSVM
from support.checks import layer_types
from support.command import edgegen
from support.scikit import ANSWERS, FEATURES, check_estimator, exported

from edgegen.quantize import run_reference
from edgegen.quantize.accuracy import sqnr_db

KERNELS = ["linear", "poly", "rbf", "sigmoid"]
# scikit-learn is moving away from this option, but the models that have it remain.
pytestmark = pytest.mark.filterwarnings("ignore:.*prob.*:FutureWarning")


def scaled(machine):
    return make_pipeline(StandardScaler(), machine)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("answers", ["two", "named"])
def test_probabilities(kernel, answers):
    compilation = check_estimator(scaled(SVC(kernel=kernel, probability=True, random_state=0)), answers)
    assert ("coupling" in layer_types(compilation)) == (answers == "named")


@pytest.mark.parametrize("answers", ["two", "numbered"])
def test_decisions_and_votes(answers):
    check_estimator(scaled(SVC()), answers)


@pytest.mark.parametrize("kernel", KERNELS)
def test_regression(kernel):
    check_estimator(scaled(SVR(kernel=kernel)), "real")


def test_features_that_are_not_scaled_on_a_core():
    check_estimator(SVC(probability=True, random_state=0), "four", on=["cortex-m4"], target="cortex-m4")


@pytest.mark.parametrize("gamma", [0.003, 0.03, 0.3])
def test_an_rbf_kernel_is_right_at_any_distance_from_the_calibration(gamma):
    machine = scaled(OneClassSVM(gamma=gamma))
    centre = FEATURES.mean(axis=0)
    spread = centre + (FEATURES - centre) * np.geomspace(1, 30, len(FEATURES))[:, None]
    ranges = ",".join(f"{-end}:{end}" for end in np.abs(spread).max(axis=0))
    model = check_estimator(machine, "none", input_range=ranges).program.model
    assert sqnr_db(machine.decision_function(spread), run_reference(model, [spread[:, None]])[1].reshape(-1)) > 40


def test_one_class_calls_every_far_sample_an_outlier():
    """Calibration has none of those, as is usual for such a model."""
    detector = scaled(OneClassSVM(nu=0.1))
    model = check_estimator(detector, "none").program.model
    directions = np.random.default_rng(0).standard_normal((200, FEATURES.shape[1]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    far = FEATURES.mean(axis=0) + FEATURES.std(axis=0) * directions * np.geomspace(6, 1e6, 200)[:, None]
    assert (detector.predict(far) == -1).all()
    assert (run_reference(model, [far[:, None]])[0] == -1).all()


@pytest.mark.parametrize(("answers", "shape"), [("two", "ovr"), ("four", "ovr"), ("four", "ovo")])
def test_the_accuracy_of_scores_alone_is_that_of_the_label(answers, shape, tmp_path):
    machine = scaled(SVC(decision_function_shape=shape))
    onnx.save(exported(machine, answers), model := tmp_path / "net.onnx")
    np.savez(data := tmp_path / "data.npz", X=FEATURES, labels=ANSWERS[answers])
    job = [model, "--calibration", data, "--output", "output_probability"]
    accuracy = edgegen("verify", *job, "--on", "reference", "--json").json["accuracy"]
    # A score for each pair of classes names no class.
    assert accuracy == (None if shape == "ovo" else pytest.approx(machine.score(FEATURES, ANSWERS[answers]), abs=0.02))
    edgegen("build", *job, "-o", tmp_path)
    assert ("the LOWEST score wins" in (tmp_path / "net.h").read_text()) == (answers == "two")
