"""Writes tones.onnx, which tells three notes apart in a stream of sound, and melody.wav to calibrate it with.

For each note the model has a resonator. A frame is far too short to tell the notes apart, so it must remember.
"""

import numpy as np
import onnx
import soundfile
from onnx import numpy_helper

RATE, FRAME = 8000, 16
NOTES = np.array([440.0, 523.25, 659.25])
DECAY = 0.995  # from one sample to the next

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
tones (float[1, 16] sound, float[1, 6] memory) => (float[1, 3] power, float[1, 6] next_memory) {
    heard = MatMul(sound, listen)
    kept = MatMul(memory, turn)
    next_memory = Add(heard, kept)
    squares = Mul(next_memory, next_memory)
    power = MatMul(squares, pair_up)
}
"""

# Each sample, z = pole * z + sound. The memory holds the real parts of z and then the imaginary ones.
poles = DECAY * np.exp(2j * np.pi * NOTES / RATE)
listen = 2 * (1 - DECAY) * poles ** np.arange(FRAME)[::-1, None]
turn = np.diag(poles**FRAME)
weights = {
    "listen": np.hstack([listen.real, listen.imag]),
    "turn": np.block([[turn.real, turn.imag], [-turn.imag, turn.real]]),
    "pair_up": np.vstack([np.eye(3), np.eye(3)]),
}
model = onnx.parser.parse_model(GRAPH)
model.graph.initializer.extend(numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items())
onnx.save(model, "tones.onnx")

time = np.arange(RATE // 4) / RATE
soundfile.write("melody.wav", np.concatenate([0.9 * np.sin(2 * np.pi * note * time) for note in NOTES]), RATE)
