"""Has espeak-ng speak three keywords and some other words, trains a spotter on them, and writes the example's files."""

import io
import subprocess
from pathlib import Path

import numpy as np
import onnx
import soundfile
from onnx import numpy_helper

RATE, SAMPLES, FFT, HOP, MELS = 16000, 12032, 512, 320, 24
FRAMES, HIDDEN = (SAMPLES - FFT) // HOP + 1, 24
KEYWORDS = ["left", "right", "stop"]  # classes 1 to 3; class 0 is anything else
OTHERS = ["please", "now", "turn", "and", "then", "hello", "go", "yes", "seven", "light", "lift", "shop"]
KINDS = ["m1", "m3", "m4", "m5", "m6", "m7", "f1", "f2", "f3", "f4"]
VOICES = [f"{accent}+{kind}" for accent in ("en", "en-us") for kind in KINDS]
GRAPH = f"""
<ir_version: 8, opset_import: ["": 17]>
keywords (float[1, {MELS}, {FRAMES}] log_mels) => (float[1, 4] probabilities) {{
    flat = Flatten(log_mels)
    sums = Gemm(flat, weights1, bias1)
    hidden = Relu(sums)
    scores = Gemm(hidden, weights2, bias2)
    probabilities = Softmax(scores)
}}
"""
random = np.random.default_rng(0)


def spoken(word, voice, speed, pitch):
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), "-p", str(pitch), word]
    sound, rate = soundfile.read(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    count = len(sound) * RATE // rate
    sound = np.fft.irfft(np.fft.rfft(sound)[: count // 2 + 1], count)
    loud = np.flatnonzero(abs(sound) > 0.002)
    return sound[loud[0] : loud[-1]] / abs(sound).max()


def clip_with(sound, middle):
    """The sound around the sample `middle`, at a random level, over a little noise."""
    padded, start = np.pad(sound, 2 * SAMPLES), 2 * SAMPLES + len(sound) // 2 - int(middle)
    level, noise = 10 ** random.uniform(-1.5, -0.1), 10 ** random.uniform(-4, -2.7)
    return level * padded[start : start + SAMPLES] + random.normal(0, noise, SAMPLES)


def log_mels(clip):
    """What features.toml describes."""
    frames = np.lib.stride_tricks.sliding_window_view(clip, FFT)[::HOP] * np.hanning(FFT + 1)[:-1]
    corners = np.geomspace(700 + 100, 700 + 4000, MELS + 2) - 700
    bands = [np.interp(np.fft.rfftfreq(FFT, 1 / RATE), corners[i : i + 3], [0, 1, 0]) for i in range(MELS)]
    return np.log(bands @ abs(np.fft.rfft(frames).T) ** 2 + 1e-3)


def examples():
    """A keyword counts only while it lies near the middle of the window."""
    for word in 4 * KEYWORDS + OTHERS:
        for voice in VOICES:
            sound = spoken(word, voice, random.integers(140, 190), random.integers(30, 70))
            for _ in range(6):
                label = KEYWORDS.index(word) + 1 if word in KEYWORDS else 0
                yield clip_with(sound, SAMPLES / 2 + random.uniform(-1600, 1600)), label
                yield clip_with(sound, SAMPLES / 2 + random.choice([-1, 1]) * random.uniform(3400, 12000)), 0


def trained(x, labels):
    """Gradient descent with momentum, on standardized features."""
    mean, spread = x.mean(), x.std()
    x = (x - mean) / spread
    w1, w2 = random.normal(0, 0.03, (x.shape[1], HIDDEN)), random.normal(0, 0.2, (HIDDEN, 4))
    b1, b2 = np.zeros(HIDDEN), np.zeros(4)
    velocities = [np.zeros_like(each) for each in (w1, b1, w2, b2)]
    for rate in np.linspace(0.01, 0, 12000):
        batch = random.integers(len(x), size=64)
        hidden = np.maximum(x[batch] @ w1 + b1, 0)
        odds = np.exp(hidden @ w2 + b2)
        error = (odds / odds.sum(axis=1, keepdims=True) - np.eye(4)[labels[batch]]) / len(batch)
        back = error @ w2.T * (hidden > 0)
        gradients = x[batch].T @ back, back.sum(axis=0), hidden.T @ error, error.sum(axis=0)
        for values, velocity, gradient in zip((w1, b1, w2, b2), velocities, gradients, strict=True):
            velocity[:] = 0.9 * velocity + gradient + 1e-3 * values
            values -= rate * velocity
    return {"weights1": w1 / spread, "bias1": b1 - mean / spread * w1.sum(axis=0), "weights2": w2, "bias2": b2}


clips, labels = zip(*examples(), strict=True)
weights = trained(np.stack([log_mels(clip).reshape(-1) for clip in clips]), np.array(labels))
model = onnx.parser.parse_model(GRAPH)
model.graph.initializer.extend(numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items())
onnx.save(model, "keywords.onnx")

Path("calibration").mkdir(exist_ok=True)
for number, index in enumerate(random.choice(len(clips), 12, replace=False)):
    soundfile.write(f"calibration/{number}.wav", clips[index], RATE)

# A voice that the training has not heard.
words = [spoken(word, "en-us+m2", 160, 50) for word in ("turn", "left", "then", "right", "stop")]
speech = np.concatenate([np.zeros(8000), *(np.pad(0.3 * word, (0, 7000)) for word in words)])
np.rint(32768 * (speech + random.normal(0, 3e-4, len(speech)))).astype("<i2").tofile("speech.pcm")
