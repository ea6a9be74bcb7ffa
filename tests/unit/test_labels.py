"""Labels by name and by number, and the accuracy that `verify` gives for them."""

import numpy as np
import pytest
from support.command import edgegen, saved
from support.models import Net
from support.samples import load

# The models answer with the position of the largest value, so the last of these seven samples is taken for class 0.
ANSWERS, CLASSES = np.array([0, 0, 1, 1, 2, 2, 0]), np.array([0, 0, 1, 1, 2, 2, 2])
X = np.eye(3, dtype=np.float32)[ANSWERS]


def scores(net):
    return [net.Softmax(net.input(1, 3))]


def classifier(**classes):
    """With a label and probabilities, as scikit-learn exports one."""
    attributes = {"coefficients": np.eye(3).ravel().tolist(), "intercepts": [0.0] * 3, "post_transform": "SOFTMAX"}
    return lambda net: net.LinearClassifier(net.input(1, 3), outputs=2, domain="ai.onnx.ml", **attributes, **classes)


def verify(folder, model, labels, *options, x=X):
    net = Net()
    np.savez(folder / "data.npz", x=x, labels=labels)
    job = saved(folder, net, *model(net), samples=32)
    return edgegen("verify", *job, "--data", folder / "data.npz", "--on=reference", "--target=portable", *options)


@pytest.mark.parametrize(
    ("model", "labels", "order"),
    [
        (scores, ["Up", "down", "left"], "sorted"),
        (scores, [0, 1, 2], "numbers"),
        (scores, [1, 2, 10], "sorted"),
        (classifier(classlabels_strings=["up", "down", "left"]), ["up", "down", "left"], "model"),
        (classifier(classlabels_strings=["30", "2", "1"]), [30, 2, 1], "model"),
        (classifier(classlabels_ints=[0, 1, 2]), ["a", "b", "c"], "sorted"),
        (classifier(classlabels_ints=[0, 1, 5]), ["a", "b", "c"], "sorted"),
        (classifier(classlabels_ints=[7, -1, 1]), [7, -1, 1], "numbers"),
    ],
)
def test_labels_find_their_classes(tmp_path, model, labels, order):
    result = verify(tmp_path, model, np.array(labels)[CLASSES], "--json").json
    assert result["accuracy"] == result["float_accuracy"] == 6 / 7
    assert result["class_order"] == order
    assert result["confusions"] == [{"label": str(labels[2]), "taken_for": str(labels[0]), "samples": 1}]
    counts = {each["name"]: (each["correct"], each["samples"]) for each in result["classes"]}
    assert [counts[str(label)] for label in labels] == [(2, 2), (2, 2), (2, 3)]


@pytest.mark.parametrize(
    ("names", "labels"),
    [(["up", "down", "left"], [0, 1]), (["up", "caf\xe9", "left"], ["UP", "Cafe\u0301"]), (["1", "2", "stop"], [1, 2])],
)
def test_a_model_with_names_needs_no_sample_of_every_class(tmp_path, names, labels):
    said = verify(tmp_path, classifier(classlabels_strings=names), np.repeat(labels, 2), "--json", x=X[:4])
    assert said.json["accuracy"] == 1


def test_one_probability_stands_for_the_second_name(tmp_path):
    def model(net):
        return [net.Sigmoid(net.MatMul(net.input(1, 3), [[-2.0], [2.0], [2.0]]))]

    assert verify(tmp_path, model, np.where(CLASSES, "yes", "no"), "--json").json["accuracy"] == 6 / 7


def test_the_text_shows_the_order_and_what_is_confused(tmp_path):
    out = verify(tmp_path, scores, np.array(["a", "b", "c\x1b[2J"])[CLASSES]).out
    assert r"in sorted order, since the model names no classes: 0 'a', 1 'b', 2 'c\x1b[2J'" in out
    assert r"'c\x1b[2J' taken for 'a' in 1 of 3" in out and "85.71%" in out


@pytest.mark.parametrize(
    ("model", "labels", "accuracy", "warning"),
    [
        (scores, "abb", None, "has 3 classes with no names, and the labels name 2"),
        (scores, "cab", 0, "as if its order were 'c', 'a', 'b'"),
        (classifier(classlabels_strings=list("abc")), "abx", 1, "the data has 'x'"),
        (classifier(classlabels_strings=list("abc")), "xyz", None, "the model's classes are 'a', 'b', 'c'"),
    ],
)
def test_labels_that_do_not_match_get_a_warning(tmp_path, model, labels, accuracy, warning):
    said = verify(tmp_path, model, np.array(list(labels))[CLASSES], "--json")
    assert said.json["accuracy"] == accuracy
    assert warning in said.err


@pytest.mark.parametrize(
    ("folders", "column", "labels"),
    [
        (("no", "yes"), "", ["no", "yes"]),
        (("no", "yes"), ",status\n1,2,ok", ["no", "yes"]),
        (("monday", "tuesday"), ",activity\n1,2,walk", ["walk", "walk"]),
        (("0", "1"), ",label\n1,2,walk", [0, 1]),
        (("0", "1"), ",label\n1,2,5", [5, 5]),
    ],
)
def test_labels_come_from_a_column_or_from_the_folders(tmp_path, folders, column, labels):
    for folder in folders:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.csv").write_text("a,b" + (column or "\n1,2"))
    assert load(tmp_path, (1, 2)).labels.tolist() == labels
