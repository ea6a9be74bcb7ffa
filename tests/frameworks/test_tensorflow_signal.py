"""Features files against tf.signal itself."""

from functools import partial

import pytest
import tensorflow as tf
from support.recipes import RECIPES, assert_gives


def mfcc(x, frame, hop, count, *bands):
    magnitudes = tf.abs(tf.signal.stft(x, frame, hop))
    matrix = tf.signal.linear_to_mel_weight_matrix(bands[0], magnitudes.shape[-1], 16000, *bands[1:])
    return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(magnitudes @ matrix + 1e-6))[:, :count]


def wake_word(x):
    emphasised = x - 0.96875 * tf.pad(x, [[1, 0]])[:-1]
    window = partial(tf.signal.hamming_window, periodic=False)
    power = tf.abs(tf.signal.stft(emphasised, 1024, 512, window_fn=window)) ** 2 / 1024
    bands = tf.maximum(power @ tf.signal.linear_to_mel_weight_matrix(40, 513, 16000, 0, 8000), 1e-30)
    return tf.clip_by_value((10 * tf.experimental.numpy.log10(bands) + 52) / 64, 0, 1)


LIBRARY = {
    "tensorflow": lambda x: mfcc(x, 401, 320, 10, 20),
    "keyword spotter": lambda x: mfcc(x / tf.reduce_max(x), 480, 320, 10, 40, 20, 4000),
    "wake word": wake_word,
}


@pytest.mark.parametrize("name", LIBRARY)
def test_recipes(name, tmp_path):
    assert_gives(tmp_path, RECIPES[name][0], LIBRARY[name])


def test_a_spectrogram_of_odd_length(tmp_path):
    settings = 'like = "tensorflow"; rate = 16000; frame = 255; hop = 128; fft = 375; mels = 0'
    assert_gives(tmp_path, settings, lambda x: tf.abs(tf.signal.stft(x, 255, 128, 375)))
