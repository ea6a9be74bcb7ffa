"""Audio features in numpy, step by step as the four libraries describe them. It shares no code with edgegen's."""

import numpy as np


def speech_like(count, samples, rate=16000, seed=0):
    """Harmonics over a little noise, as 16-bit PCM at levels from loud to quiet."""
    random, seconds = np.random.default_rng(seed), np.arange(samples) / rate
    clips = []
    for level in np.geomspace(0.3, 0.003, count):
        pitch = random.uniform(90, 250)
        voice = sum(np.sin(2 * np.pi * pitch * k * seconds + random.uniform(0, 6)) / k for k in range(1, 16))
        clips.append(level * (voice + random.normal(0.05, 0.05, samples)))
    return (np.rint(random.permutation(clips) * 32768) / 32768).astype(np.float32)


def frames_of(x, length, hop):
    return np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), length)[::hop]


def htk(hz):
    return 2595 * np.log10(1 + np.asarray(hz) / 700)


def from_htk(mels):
    return 700 * (10 ** (mels / 2595) - 1)


def slaney(hz):
    return hz * 3 / 200 if hz < 1000 else 15 + 27 * np.log(hz / 1000) / np.log(6.4)


def from_slaney(mels):
    return np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))


def triangles(bins, corners):
    """[bins, bands]"""
    left, middle, right, bins = corners[:-2], corners[1:-1], corners[2:], bins[:, None]
    return np.maximum(0, np.minimum((bins - left) / (middle - left), (right - bins) / (right - middle)))


def bands_in_mels(fft, rate, count, low, high):
    return triangles(htk(np.fft.rfftfreq(fft, 1 / rate)), np.linspace(htk(low), htk(high), count + 2))


def dct(x, count, orthonormal=True):
    """By way of the FFT of the mirrored signal."""
    size, k = x.shape[-1], np.arange(count)
    doubled = np.fft.rfft(np.concatenate([x, x[..., ::-1]], -1))[..., :count] * np.exp(-0.5j * np.pi * k / size)
    return doubled.real / np.sqrt(2 * size) / np.where((k == 0) & orthonormal, np.sqrt(2), 1)


def decibels(power, top_db, floor=1e-10):
    levels = 10 * np.log10(np.maximum(power, floor))
    return np.maximum(levels, levels.max() - top_db)
