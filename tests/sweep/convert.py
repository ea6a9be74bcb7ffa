"""Converts seeded random Keras models with TensorFlow's own converter: `convert.py FOLDER FIRST_SEED COUNT`.

Each seed gets a folder with model.tflite, calibration.npz, test.npz and keras.npz, which has Keras's outputs. A folder
that is there already is left alone, and one with no model.tflite stands for a model that the converter failed on.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

MODES = ["float", "dynamic", "int8", "16x8"]
FAMILIES = ["image", "temporal", "recurrent", "recurrent", "attention", "dense", "volume", "audio", "recurrent"]
ACTIVATIONS = ["relu", "relu", "tanh", "sigmoid", "elu", "gelu", "swish", "softplus", "selu", "softsign", None]
SAMPLES = 40


class Maker:
    """Makes one random model, with Keras 3 or with Keras 2."""

    def __init__(self, keras, random):
        self.keras, self.layers, self.random = keras, keras.layers, random

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def width(self):
        return self.pick(3, 4, 10, 36)  # dynamic range leaves a layer in float unless it has 1,024 weights

    def activation(self):
        return {"activation": self.pick(*ACTIVATIONS)}

    def window(self, *paddings):
        step = self.pick({}, {"strides": 2}, {"dilation_rate": 2}, {"dilation_rate": 3})
        return {"kernel_size": self.pick(1, 2, 3, 3), "padding": self.pick(*paddings), **step, **self.activation()}

    def stacked(self, x, *blocks):
        for _ in range(self.pick(2, 3, 4)):
            x = self.pick(*blocks)(x) if min(x.shape[1:-1], default=8) >= 8 else x
        return x

    def head(self, x, *poolings):
        x = self.pick(self.layers.Flatten, *poolings)()(x)
        return self.layers.Dense(self.width(), self.pick(None, "softmax", "sigmoid"))(x)

    def image(self, x):
        layers, pick = self.layers, self.pick

        def excited(x):
            gains = layers.Dense(x.shape[-1], "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
            return layers.Multiply()([x, gains])

        x = self.stacked(
            layers.Conv2D(4, 3, padding="same")(x),
            lambda x: layers.Conv2D(self.width(), **self.window("same", "valid"))(x),
            lambda x: layers.DepthwiseConv2D(depth_multiplier=pick(1, 2), **self.window("same", "valid"))(x),
            lambda x: layers.SeparableConv2D(self.width(), **self.window("same", "valid"))(x),
            lambda x: layers.Conv2DTranspose(3, pick(2, 3), pick(1, 2), pick("same", "valid"), **self.activation())(x),
            lambda x: layers.Conv2D(3, 3)(layers.UpSampling2D(interpolation=pick("nearest", "bilinear"))(x)),
            lambda x: pick(layers.MaxPooling2D, layers.AveragePooling2D)(pick(2, 3), 2, pick("same", "valid"))(x),
            lambda x: layers.ReLU(6.0)(layers.BatchNormalization()(x)),
            lambda x: layers.Add()([x, layers.Conv2D(x.shape[-1], 3, padding="same", dilation_rate=pick(1, 2))(x)]),
            lambda x: layers.Cropping2D(((1, 0), (0, 2)))(layers.ZeroPadding2D(((0, 2), (1, 1)))(x)),
            lambda x: layers.GroupNormalization(pick(1, -1))(x),
            lambda x: layers.PReLU(shared_axes=[1, 2])(x),
            excited,
        )
        return pick(lambda: x, lambda: self.head(x, layers.GlobalAveragePooling2D, layers.GlobalMaxPooling2D))()

    def temporal(self, x):
        layers, pick = self.layers, self.pick
        x = self.stacked(
            x,
            lambda x: layers.Conv1D(self.width(), **self.window("causal", "same", "valid"))(x),
            lambda x: layers.Conv1D(self.width(), 3, padding="causal", dilation_rate=pick(2, 4, 5))(x),
            lambda x: layers.SeparableConv1D(self.width(), **self.window("same", "valid"))(x),
            lambda x: layers.DepthwiseConv1D(**self.window("same", "valid"))(x),
            lambda x: layers.Conv1DTranspose(3, 3, 2, pick("same", "valid"))(x),
            lambda x: layers.Conv1D(4, 2)(layers.UpSampling1D()(x)),
            lambda x: pick(layers.MaxPooling1D, layers.AveragePooling1D)(2, padding=pick("same", "valid"))(x),
            lambda x: layers.LayerNormalization()(x),
            lambda x: layers.TimeDistributed(layers.Dense(self.width(), **self.activation()))(x),
        )
        return pick(lambda: x, lambda: self.head(x, layers.GlobalAveragePooling1D, layers.GlobalMaxPooling1D))()

    def recurrent(self, x):
        layers, pick, depth, unroll = self.layers, self.pick, self.pick(1, 1, 2), self.pick(False, False, True)
        x = pick(lambda x: x, lambda x: x, layers.Masking(), layers.Conv1D(4, 3))(x)
        for number in range(1, depth + 1):
            settings = {"return_sequences": number < depth or pick(False, True), "unroll": unroll}
            kind = pick(layers.LSTM, layers.GRU, layers.SimpleRNN)
            way = pick("forwards", "forwards", "backwards", "both")
            layer = kind(self.width(), go_backwards=way == "backwards", **settings)
            x = layers.Bidirectional(layer, merge_mode=pick("concat", "sum"))(x) if way == "both" else layer(x)
        if len(x.shape) == 3 and pick(False, True):
            x = layers.GlobalAveragePooling1D()(x)
        return layers.Dense(self.width())(x)

    def attention(self, x):
        layers, pick = self.layers, self.pick
        x = layers.Dense(8)(x)
        heeded = pick(
            lambda: layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=pick(False, True)),
            lambda: layers.Attention()([x, x]),
            lambda: layers.AdditiveAttention()([x, x]),
        )()
        x = layers.LayerNormalization()(layers.Add()([x, heeded]))
        return self.head(layers.Dense(8, **self.activation())(x), layers.GlobalAveragePooling1D)

    def dense(self, x):
        layers = self.layers
        joins = layers.Concatenate, layers.Maximum, layers.Subtract, layers.Average
        x = self.stacked(
            layers.Dense(8)(x),
            lambda x: layers.Dense(self.width(), **self.activation())(x),
            lambda x: layers.LeakyReLU()(layers.BatchNormalization()(x)),
            lambda x: self.pick(*joins)()([x, layers.Dense(x.shape[-1], "tanh")(x)]),
            lambda x: layers.UnitNormalization()(x),
            lambda x: layers.Flatten()(layers.Permute((2, 1))(layers.RepeatVector(2)(x))),
            lambda x: layers.Concatenate()([x, layers.Dot(1)([x, layers.Dense(x.shape[-1])(x)])]),
        )
        return self.head(x)

    def volume(self, x):
        layers, pick = self.layers, self.pick
        x = layers.Conv3D(4, pick(2, 3), pick(1, 2), pick("same", "valid"), **self.activation())(x)
        after = layers.Conv3DTranspose(2, 2, 2), layers.UpSampling3D(), layers.TimeDistributed(layers.Conv2D(3, 2))
        x = pick(*after, layers.MaxPooling3D((1, 2, 2)), layers.ConvLSTM2D(2, 2, padding="same"))(x)
        return self.head(x)

    def audio(self, x):
        import tensorflow as tf

        frame, hop, offset = self.pick(64, 100), self.pick(32, 50), self.pick(1e-2, 1e-1)
        shape = (1 + (x.shape[1] - frame) // hop, 33 if frame == 64 else 65)
        x = self.layers.Lambda(lambda x: tf.math.log(tf.abs(tf.signal.stft(x, frame, hop)) + offset), shape)(x)
        return self.head(self.layers.Conv1D(4, 3, activation="relu")(x), self.layers.GlobalAveragePooling1D)

    def model(self, family, batch):
        shapes = {"image": (self.pick(12, 13), 14, 3), "dense": (10,), "volume": (4, 6, 7, 2), "audio": (400,)}
        x = self.keras.Input(shapes.get(family, (self.pick(12, 17), 3)), batch_size=batch)
        model = self.keras.Model(x, getattr(self, family)(x))
        for weights in model.weights:  # biases start at zero, which hides them
            if len(weights.shape) == 1 and "float" in str(weights.dtype):
                weights.assign(weights.numpy() + self.random.uniform(-0.2, 0.2, weights.shape).astype(np.float32))
        return model


def name_of(seed):
    """Nine families, four modes and two batches: 72 seeds in a row have every combination."""
    return f"{seed:04}-{FAMILIES[seed % 9]}-{MODES[seed % 4]}-{'fixed' if seed // 4 % 2 else 'free'}"


def converted(model, mode, samples, with_flex):
    import tensorflow as tf

    converter, sets = tf.lite.TFLiteConverter.from_keras_model(model), tf.lite.OpsSet
    operators = [sets.TFLITE_BUILTINS]
    if mode != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if mode in ("int8", "16x8"):
        converter.representative_dataset = lambda: ([x[None]] for x in samples)
    if mode == "16x8":
        operators.insert(0, sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8)
    if with_flex:  # as the converter's error advises
        operators.append(sets.SELECT_TF_OPS)
        converter._experimental_lower_tensor_list_ops = False
    converter.target_spec.supported_ops = operators
    return converter.convert()


def write_case(folder, seed):
    import keras
    import tf_keras

    _, family, mode, batch = folder.name.split("-")
    random = np.random.default_rng(seed)
    library = tf_keras if random.random() < 0.3 else keras
    library.utils.set_random_seed(seed)
    model = Maker(library, random).model(family, 1 if batch == "fixed" else None)
    calibration, test = random.standard_normal((2, SAMPLES, *model.input_shape[1:])).astype(np.float32)
    if family == "recurrent":  # steps of padding, for Masking
        calibration[::2, -3:] = test[::2, -3:] = 0
    test = test[: SAMPLES // 4] * 0.8
    np.savez(folder / "calibration.npz", calibration)
    np.savez(folder / "test.npz", test)
    np.savez(folder / "keras.npz", np.concatenate([model(x[None]) for x in test]))
    try:
        content = converted(model, mode, calibration, with_flex=False)
    except Exception:
        content = converted(model, mode, calibration, with_flex=True)
    (folder / "model.tflite").write_bytes(content)


def main(root, first, count):
    """The converter runs in a process of its own, since some models crash it."""
    pool = None
    for seed in range(first, first + count):
        if (folder := root / name_of(seed)).exists():
            continue
        folder.mkdir(parents=True)
        pool = pool or ProcessPoolExecutor(1, get_context("spawn"))
        if error := pool.submit(write_case, folder, seed).exception():
            (folder / "error.txt").write_text(f"{type(error).__name__}: {error}")
            pool = None if type(error).__name__ == "BrokenProcessPool" else pool


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
