"""Features files, each with its library's own way to the same features."""

import numpy as np
import onnxruntime

from edgegen.frontend import import_model, load_model
from edgegen.options import Options
from edgegen.quantize.accuracy import sqnr_db
from support import features as ref
from support.models import Net

SAMPLES = 2400


def torchaudio_mel(x):
    power = abs(np.fft.rfft(ref.frames_of(np.pad(x, 200, "reflect"), 400, 200) * np.hanning(401)[:-1])) ** 2
    return power @ ref.triangles(np.linspace(0, 8000, 201), ref.from_htk(np.linspace(0, ref.htk(8000), 130)))


def librosa_mfcc(x):
    power = abs(np.fft.rfft(ref.frames_of(np.pad(x, 1024), 2048, 512) * np.hanning(2049)[:-1])) ** 2
    corners = ref.from_slaney(np.linspace(0, ref.slaney(11025), 130))
    bands = ref.triangles(np.fft.rfftfreq(2048, 1 / 22050), corners) * 2 / (corners[2:] - corners[:-2])
    return (ref.dct(ref.decibels(power @ bands, 80), 20) * (1 + 5 * np.sin(np.pi * np.arange(1, 21) / 10))).T


def tensorflow_mfcc(x):
    magnitude = abs(np.fft.rfft(ref.frames_of(x, 401, 320) * np.hanning(401), 512))
    return ref.dct(np.log(magnitude @ ref.bands_in_mels(512, 16000, 20, 125, 3800) + 1e-6), 10, orthonormal=False)


def kaldi_fbank(x, window=None, high=8000):
    frames = ref.frames_of(32768 * x, 400, 160)
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames = frames - 0.97 * np.pad(frames, [(0, 0), (1, 0)], "edge")[:, :-1]
    power = abs(np.fft.rfft(frames * (np.hanning(400) ** 0.85 if window is None else window), 512)) ** 2
    return np.log(np.maximum(power @ ref.bands_in_mels(512, 16000, 23, 20, high), np.finfo(np.float32).eps))


def wake_word(x):
    emphasised = x - (1 - 2**-5) * np.append(0, x[:-1])
    power = abs(np.fft.rfft(ref.frames_of(emphasised, 1024, 512) * np.hamming(1024))) ** 2 / 1024
    bands = np.maximum(power @ ref.bands_in_mels(1024, 16000, 40, 0, 8000), 1e-30)
    return np.clip((10 * np.log10(bands) + 52) / 64, 0, 1)


def overridden(x):
    frames = ref.frames_of(np.pad(2 * x, 120), 240, 100)
    frames = (frames - frames.mean(axis=1, keepdims=True)) * np.pad(np.blackman(201)[:-1], 20)
    corners = ref.from_slaney(np.linspace(ref.slaney(300), ref.slaney(3000), 5))
    bands = ref.triangles(np.linspace(0, 4000, 121), corners) * 2 / (corners[2:] - corners[:-2])
    return ref.decibels((abs(np.fft.rfft(frames)) @ bands) ** 2, 15) * [1, 2, 3] + [30, 20, 10]


def spectrogram(x):
    return np.log10(abs(np.fft.rfft(ref.frames_of(x, 64, 400))) ** 2 / 4 + 0.01).T


def keyword_spotter(x):
    magnitude = abs(np.fft.rfft(ref.frames_of(x / x.max(), 480, 320) * np.hanning(481)[:-1], 512))
    return ref.dct(np.log(magnitude @ ref.bands_in_mels(512, 16000, 40, 20, 4000) + 1e-6), 10, orthonormal=False)


RECIPES = {
    "torchaudio": ('like = "torchaudio"; log = "db"', lambda x: ref.decibels(torchaudio_mel(x), np.inf).T),
    "torchaudio mfcc": (
        'like = "torchaudio"; log = "db"; mfcc = 40',
        lambda x: ref.dct(ref.decibels(torchaudio_mel(x), 80), 40).T,
    ),
    "librosa": ('like = "librosa"; log = "db"; mfcc = 20; lifter = 10', librosa_mfcc),
    "tensorflow": (
        'like = "tensorflow"; rate = 16000; frame = 401; hop = 320; log = "ln"; log_offset = 1e-6; mfcc = 10',
        tensorflow_mfcc,
    ),
    "keyword spotter": (
        'like = "tensorflow"; rate = 16000; normalize = "max"; frame = 480; hop = 320; mels = 40; low_hz = 20; '
        'high_hz = 4000; log = "ln"; log_offset = 1e-6; mfcc = 10',
        keyword_spotter,
    ),
    "normalized power": (
        'like = "torchaudio"; normalize = "peak"; log = "db"; db_factor = 20',
        lambda x: 2 * ref.decibels(torchaudio_mel(x / abs(x).max()), np.inf).T,
    ),
    "kaldi": ('like = "kaldi"', kaldi_fbank),
    "kaldi mfcc": (
        'like = "kaldi"; window = "hamming"; high_hz = -400; mfcc = 13; order = "frames-first"',
        lambda x: ref.dct(kaldi_fbank(x, np.hamming(400), 7600), 13) * (1 + 11 * np.sin(np.pi * np.arange(13) / 22)),
    ),
    "wake word": (
        'like = "tensorflow"; rate = 16000; preemphasis = 0.96875; frame = 1024; hop = 512; window = "hamming"; '
        "periodic = false; power = 2; spectrum_scale = 0.0009765625; mels = 40; low_hz = 0; high_hz = 8000; "
        'log = "db"; log_floor = 1e-30; scale = 0.015625; offset = 0.8125; clip = [0, 1]',
        wake_word,
    ),
    "overridden": (
        'like = "torchaudio"; rate = 8000; sample_scale = 2; pad = "zeros"; frame = 200; fft = 240; hop = 100; '
        'remove_mean = true; window = "blackman"; power = 1; mels = 3; low_hz = 300; high_hz = 3000; '
        'mel_scale = "slaney"; mel_norm = "area"; log = "db"; top_db = 15; scale = [1, 2, 3]; '
        'offset = [30, 20, 10]; order = "frames-first"',
        overridden,
    ),
    "spectrogram": (
        'like = "librosa"; center = false; fft = 64; hop = 400; window = "rectangular"; mels = 0; '
        'spectrum_scale = 0.25; log = "log10"; log_offset = 0.01',
        spectrogram,
    ),
}


def written(folder, settings, samples=SAMPLES):
    lines = [*settings.split("; "), f"samples = {samples}"]
    (path := folder / "features.toml").write_text("\n".join(lines), encoding="utf-8")
    return path


def float_features(folder, settings, clips, shape):
    """What the front end's ONNX nodes give in onnxruntime, as [clips, *shape]."""
    options = Options.parse(features=written(folder, settings, clips.shape[1]))
    imported = import_model(load_model(passing_on(1, *shape)), options)
    session = onnxruntime.InferenceSession(imported.proto.SerializeToString())
    return np.concatenate([session.run(None, {"audio": clip[None]})[0] for clip in clips])


def assert_gives(folder, settings, library):
    clips = ref.speech_like(4, 6000)
    clips[0, 3000:] = 0  # which reaches the floors
    expected = np.stack([np.asarray(library(clip)) for clip in clips])
    for theirs, ours in zip(expected, float_features(folder, settings, clips, expected.shape[1:]), strict=True):
        assert sqnr_db(theirs, ours) > 75


def passing_on(*shape, opset=18, name="features"):
    net = Net(opset)
    return net.model(net.Identity(net.input(*shape, name=name)))
