"""A label that is text comes out as an index into the model's own list of names."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.checks import STRICT, compiled
from support.command import edgegen, saved
from support.firmware import run
from support.models import Net
from support.requirements import require_tools
from support.scikit import FEATURES, check_estimator

from edgegen.errors import EdgegenError
from edgegen.quantize import run_reference

AWKWARD = ['say "hi"', "back\\", "*/ int x; /*", "??/", "two\nlines", "größer1", "\x1b[2J", "%s"]


def classifier(net, names):
    weights = net.weights(len(names), 3).reshape(-1).tolist()
    return net.LinearClassifier(
        net.input(1, 3),
        domain="ai.onnx.ml",
        outputs=2,
        coefficients=weights,
        intercepts=[0.0] * len(names),
        classlabels_strings=names,
    )


def test_the_index_names_scikit_learns_answer():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    model = check_estimator(pipeline, "named").program.model
    names = model.outputs[0].class_names
    assert names == model.outputs[1].class_names == ("fall", "idle", "run", "walk")
    indices = run_reference(model, [FEATURES[:, None]])[0].reshape(-1).astype(int)
    assert (np.array(names)[indices] == pipeline.predict(FEATURES)).mean() > 0.99


def test_names_stay_text_in_the_header_and_the_terminal(tmp_path):
    require_tools("gcc")
    net = Net()
    said = edgegen("build", *saved(tmp_path, net, *classifier(net, AWKWARD)), "-o", tmp_path)
    assert "\x1b" not in said.out
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "net.h"
        int main(void) {
            const char *const names[NET_OUTPUT_0_CLASSES] = NET_OUTPUT_0_CLASS_NAMES;
            for (int i = 0; i < NET_OUTPUT_0_CLASSES; i++) printf("%s|", names[i]);
        }
    """)
    run("gcc", "-std=c99", *STRICT, "main.c", "-o", "main", folder=tmp_path)
    assert run(tmp_path / "main", folder=tmp_path).split("|")[:-1] == AWKWARD


def test_computing_with_text_is_refused():
    net = Net(opset=20)
    label, _ = classifier(net, ["yes", "no", "maybe"])
    with pytest.raises(EdgegenError, match="Use integer labels"):
        compiled(net.model(net.Equal(label, np.array(["yes"], object))), net.samples())
