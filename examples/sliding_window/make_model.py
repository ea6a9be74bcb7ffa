"""Writes knocks.onnx, which hears a knock anywhere in 128 readings of an accelerometer, and log.csv to calibrate it.

It is an ordinary model of a whole window, and knows nothing of state.
"""

import numpy as np
import onnx
from onnx import numpy_helper

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
knocks (float[1, 3, 128] acceleration) => (float[1, 1, 1] knock) {
    ringing = Conv(acceleration, resonances)
    squares = Mul(ringing, ringing)
    power = Conv(squares, smooth)
    knock = GlobalMaxPool(power)
}
"""

# A knock rings once in every four readings. Each axis gets a sine and a cosine of that.
waves = np.hanning(16) * np.stack([wave(np.arange(16) * np.pi / 2) for wave in (np.sin, np.cos)]) / 4
weights = {"resonances": np.einsum("ab,wt->awbt", np.eye(3), waves).reshape(6, 3, 16), "smooth": np.ones((1, 6, 8)) / 8}
model = onnx.parser.parse_model(GRAPH)
model.graph.initializer.extend(numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items())
onnx.save(model, "knocks.onnx")

random, time = np.random.default_rng(0), np.arange(4096)
knocks = np.sin(time * np.pi / 2) * (time % 300 < 24)
log = [0, 0, 1] + 0.05 * random.standard_normal((len(time), 3)) + knocks[:, None] * [0.3, 0.5, 1]
np.savetxt("log.csv", log, "%.4f", ",", header="x,y,z", comments="")
