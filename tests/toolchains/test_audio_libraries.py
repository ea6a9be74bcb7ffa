"""Features files against librosa and kaldi-native-fbank themselves. tests/frameworks has the two large libraries."""

import kaldi_native_fbank as knf
import librosa
import numpy as np
import pytest
from support.recipes import assert_gives


def melspectrogram(**arguments):
    return librosa.feature.melspectrogram(**arguments)  # loaded at the first use, which takes seconds


def mfcc(**arguments):
    return librosa.feature.mfcc(**arguments)


SMALL, SIZES = (
    "rate = 16000; fft = 512; hop = 160; mels = 40",
    {"sr": 16000, "n_fft": 512, "hop_length": 160, "n_mels": 40},
)
LIBROSA = {
    "power = 2": lambda x: melspectrogram(y=x),
    'log = "db"; mfcc = 20; lifter = 10': lambda x: mfcc(y=x, lifter=10),
    f'{SMALL}; log = "db"': lambda x: librosa.power_to_db(melspectrogram(y=x, **SIZES)),
    f'{SMALL}; power = 1; log = "db"': lambda x: librosa.amplitude_to_db(melspectrogram(y=x, power=1, **SIZES)),
    f'{SMALL}; power = 1; log = "db"; mfcc = 13': lambda x: mfcc(y=x, power=1, n_mfcc=13, **SIZES),
    f'{SMALL}; power = 1; log = "db"; db_factor = 20; mfcc = 13': lambda x: mfcc(
        S=librosa.amplitude_to_db(melspectrogram(y=x, power=1, **SIZES)), n_mfcc=13
    ),
    f'{SMALL}; normalize = "peak"; log = "db"; top_db = inf': lambda x: librosa.power_to_db(
        melspectrogram(y=librosa.util.normalize(x), **SIZES), top_db=None
    ),
    f'{SMALL}; frame = 401; window = "hamming"; pad = "reflect"; low_hz = 50; high_hz = 7000': lambda x: melspectrogram(
        y=x, win_length=401, window="hamming", pad_mode="reflect", fmin=50, fmax=7000, **SIZES
    ),
    'fft = 375; mels = 30; center = false; mel_scale = "htk"; mel_norm = "peak"': lambda x: melspectrogram(
        y=x, n_fft=375, n_mels=30, center=False, htk=True, norm=None
    ),
    'fft = 256; hop = 64; window = "blackman"; mels = 0; power = 1': lambda x: abs(
        librosa.stft(x, n_fft=256, window="blackman")
    ),
}
KALDI = {
    "power = 2": {},
    "power = 1; mels = 40; low_hz = 100; high_hz = -400": {
        "use_power": False,
        "num_bins": 40,
        "low_freq": 100,
        "high_freq": -400,
    },
    'rate = 8000; window = "hamming"; remove_mean = false': {
        "samp_freq": 8000,
        "window_type": "hamming",
        "remove_dc_offset": False,
    },
    'fft = 400; window = "blackman"; preemphasis = 0': {
        "round_to_power_of_two": False,
        "window_type": "blackman",
        "preemph_coeff": 0,
    },
    'frame = 512; hop = 256; window = "hann"; log = "none"': {
        "frame_length_ms": 32,
        "frame_shift_ms": 16,
        "window_type": "hanning",
        "use_log_fbank": False,
    },
    "mfcc = 13": {"num_ceps": 13},
    'mfcc = 10; lifter = 0; window = "rectangular"': {
        "num_ceps": 10,
        "cepstral_lifter": 0,
        "window_type": "rectangular",
    },
}


@pytest.mark.parametrize("settings", LIBROSA)
def test_librosa(settings, tmp_path):
    assert_gives(tmp_path, f'like = "librosa"; {settings}', LIBROSA[settings])


@pytest.mark.parametrize("settings", KALDI)
def test_kaldi(settings, tmp_path):
    options, computer = (
        (knf.MfccOptions(), knf.OnlineMfcc) if "mfcc" in settings else (knf.FbankOptions(), knf.OnlineFbank)
    )
    groups = options, options.frame_opts, options.mel_opts
    for name, value in {"dither": 0, "use_energy": False, **KALDI[settings]}.items():
        setattr(next(group for group in groups if hasattr(group, name)), name, value)

    def features(clip):
        online = computer(options)
        online.accept_waveform(options.frame_opts.samp_freq, (32768 * clip).tolist())
        return np.stack([online.get_frame(index) for index in range(online.num_frames_ready)])

    assert_gives(tmp_path, f'like = "kaldi"; {settings}', features)
