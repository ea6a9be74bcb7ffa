"""Models that scikit-learn trains on made-up sensor features, as skl2onnx exports them."""

import numpy as np
from skl2onnx import to_onnx

from support.checks import assert_bit_exact, assert_close, compiled

NAMES = np.array(["idle", "walk", "run", "fall"])
_random = np.random.default_rng(0)
_plain = _random.standard_normal((300, 6))
# In mixed units, and away from zero
FEATURES = (_plain * [0.1, 1, 3, 10, 100, 500] + [1, 0, -9.8, 20, 0, 1000]).astype(np.float32)
CLASSES = 2 * (_plain[:, 0] + _plain[:, 1] * _plain[:, 2] > 0) + (_plain[:, 3] > _plain[:, 4] - _plain[:, 5])
ANSWERS = {
    "two": CLASSES // 2,
    "four": CLASSES,
    "numbered": CLASSES * 5 - 3,
    "named": NAMES[CLASSES],
    "real": 50 + np.sin(_plain[:, 0]) + _plain[:, 3],
    "none": None,
}


def exported(estimator, answers):
    return to_onnx(estimator.fit(FEATURES, ANSWERS[answers]), FEATURES[:1], target_opset={"": 18, "ai.onnx.ml": 3})


def check_estimator(estimator, answers, min_db=40, on=("host",), **options):
    compilation = compiled(exported(estimator, answers), FEATURES[:, None], **options)
    assert_close(compilation, min_db)
    assert_bit_exact(compilation, on)
    return compilation


SMALL = {"n_estimators": 7, "random_state": 0}
