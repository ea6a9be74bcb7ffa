"""Trains a forest on the logs, and saves it together with the statistics that it looks at."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier

WINDOW = 64

# The mean, the standard deviation and the span of each axis. These are written once, in ONNX, so that training and
# firmware cannot come to compute them differently.
statistics = onnx.parser.parse_model(f"""
    <ir_version: 8, opset_import: ["": 17]>
    statistics (float[N, {WINDOW}, 3] counts) => (float[N, 9] features) {{
        mean = ReduceMean <axes = [1]> (counts)
        centred = Sub (counts, mean)
        squares = Mul (centred, centred)
        variance = ReduceMean <axes = [1]> (squares)
        deviation = Sqrt (variance)
        highest = ReduceMax <axes = [1]> (counts)
        lowest = ReduceMin <axes = [1]> (counts)
        span = Sub (highest, lowest)
        all = Concat <axis = 1> (mean, deviation, span)
        features = Flatten (all)
    }}
""")

windows, labels = [], []
for log in sorted(Path("build/logs/train").glob("*.csv")):
    rows = np.loadtxt(log, str, delimiter=",", skiprows=1)
    for start in range(0, len(rows) - WINDOW + 1, WINDOW // 4):
        window = rows[start : start + WINDOW]
        if len(set(window[:, 4])) == 1:
            windows.append(window[:, 1:4].astype(np.float32))
            labels.append(window[0, 4])

(features,) = onnxruntime.InferenceSession(statistics.SerializeToString()).run(None, {"counts": np.array(windows)})
forest = RandomForestClassifier(n_estimators=15, random_state=0).fit(features, labels)

classifier = to_onnx(forest, features[:1], target_opset=17, options={"zipmap": False})
statistics.ir_version = classifier.ir_version
onnx.save(onnx.compose.merge_models(statistics, classifier, [("features", "X")]), "build/motion.onnx")
