"""Features files against torchaudio itself."""

import pytest
import torch
from support.recipes import assert_gives
from torchaudio.compliance import kaldi
from torchaudio.transforms import MFCC, AmplitudeToDB, MelSpectrogram, Spectrogram

RECIPES = {
    "mels = 40": MelSpectrogram(n_mels=40),
    'mels = 40; log = "db"': lambda x: AmplitudeToDB()(MelSpectrogram(n_mels=40)(x)),
    'mels = 40; power = 1; log = "db"; top_db = 60': lambda x: AmplitudeToDB("magnitude", 60)(
        MelSpectrogram(n_mels=40, power=1)(x)
    ),
    'mels = 40; log = "db"; mfcc = 13': MFCC(n_mfcc=13, melkwargs={"n_mels": 40}),
    'mels = 40; power = 1; log = "db"; mfcc = 13': MFCC(n_mfcc=13, melkwargs={"n_mels": 40, "power": 1}),
    'mels = 40; log = "ln"; log_offset = 1e-6; mfcc = 13': MFCC(n_mfcc=13, log_mels=True, melkwargs={"n_mels": 40}),
    'rate = 8000; fft = 375; frame = 300; mels = 20; low_hz = 50; mel_scale = "slaney"; mel_norm = "area"': (
        MelSpectrogram(8000, 375, 300, n_mels=20, f_min=50, mel_scale="slaney", norm="slaney")
    ),
    'fft = 512; frame = 401; hop = 100; window = "hamming"; pad = "zeros"; mels = 0': Spectrogram(
        512, 401, 100, window_fn=torch.hamming_window, pad_mode="constant"
    ),
}


@pytest.mark.parametrize("settings", RECIPES)
def test_transforms(settings, tmp_path):
    assert_gives(tmp_path, f'like = "torchaudio"; {settings}', lambda x: RECIPES[settings](torch.from_numpy(x)))


@pytest.mark.parametrize(("settings", "function"), [("mels = 23", kaldi.fbank), ("mfcc = 13", kaldi.mfcc)])
def test_its_port_of_kaldi(settings, function, tmp_path):
    assert_gives(tmp_path, f'like = "kaldi"; {settings}', lambda x: function(32768 * torch.from_numpy(x)[None]))
