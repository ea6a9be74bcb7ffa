"""`--features`. The recipes here stand for files that users keep: each must give these features for ever."""

import dataclasses
import re

import numpy as np
import pytest
import soundfile
from support import features as ref
from support.checks import assert_bit_exact, compiled, layer_types
from support.command import edgegen
from support.models import Net
from support.requirements import PROJECT

from edgegen.errors import EdgegenError
from edgegen.features import Recipe, read_recipe
from edgegen.features.reading import KEYS
from edgegen.quantize import run_reference
from edgegen.quantize.accuracy import sqnr_db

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
    "kaldi": ('like = "kaldi"', kaldi_fbank),
    "kaldi mfcc": (
        'like = "kaldi"; window = "hamming"; high_hz = -400; mfcc = 13',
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


def passing_on(*shape, opset=18, name="features"):
    net = Net(opset)
    return net.model(net.Identity(net.input(*shape, name=name)))


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_its_librarys_features(name, tmp_path):
    settings, library = RECIPES[name]
    clips = ref.speech_like(8, SAMPLES)
    expected = np.stack([library(clip).reshape(1, -1) for clip in clips])  # flat, so that the order is tested too
    model = passing_on(*expected.shape[1:], opset=9 if len(name) % 2 else 18)
    compilation = compiled(model, clips, features=written(tmp_path, settings))
    assert sqnr_db(expected, compilation.real.outputs([clips[:, None]])[0][0]) > 85
    assert sqnr_db(expected, run_reference(compilation.program.model, [clips[:, None]])[0]) > 55
    assert {"fft", "spectrogram"} & set(layer_types(compilation))
    cores = ("host", "cortex-m0", "cortex-m4", "cortex-m55") if name in ("kaldi", "wake word") else ("host",)
    assert_bit_exact(compilation, cores)


def test_every_key_has_a_recipe_a_field_and_a_row_in_the_manual():
    used = {key for settings, _ in RECIPES.values() for key in re.findall(r"(\w+) =", settings)}
    assert used | {"samples"} == set(KEYS) <= {field.name for field in dataclasses.fields(Recipe)}
    manual = (PROJECT / "docs" / "audio.md").read_text(encoding="utf-8")
    assert set(KEYS) <= {key for cell in re.findall(r"^\| (.*?) \|", manual, re.M) for key in re.findall(r"\w+", cell)}


@pytest.mark.parametrize(("shape", "is_transposed"), [((1, 13, 23, 1), False), ((1, 1, 23, 13), True)])
def test_the_shape_of_the_input_decides_the_order(shape, is_transposed, tmp_path):
    clips = ref.speech_like(8, SAMPLES) * 0.1  # which is no longer on the grid of PCM
    features = written(tmp_path, 'like = "kaldi"')
    compilation = compiled(passing_on(*shape, name="audio"), clips, features=features, output="features/shape")
    ((port, tensor),) = compilation.program.model.input_tensors
    assert (port.name, port.shape, tensor.format.dtype, tensor.format.frac_bits) == ("audio", (1, SAMPLES), "int16", 15)
    expected = kaldi_fbank(clips[0]).T if is_transposed else kaldi_fbank(clips[0])
    assert sqnr_db(expected, compilation.real.outputs([clips[:1, None]])[0][0].squeeze()) > 85


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('like = "kaldi"; n_mels = 40', "line 2: there is no key 'n_mels'. The nearest is 'mels'"),
        ('like = "kaldi"; ; win_length = 40', "line 3: there is no key 'win_length'. The nearest is 'frame'"),
        ('like = "Torch"', "line 1: like cannot be 'Torch'.*The nearest is 'torchaudio'"),
        ('like = "kaldi"; hop = 0.01', "line 2: hop cannot be '0.01'. It expects a whole number"),
        ('like = "kaldi"; power = true', "line 2: power cannot be"),
        ('like = "kaldi"; low_hz = nan', "line 2: low_hz cannot be"),
        ('like = ["kaldi"]', "line 1: like cannot be"),
        ("[features]", "line 1: there is no key 'features'"),
        ("mels = 40", "the key 'like' is missing"),
        ('like = "tensorflow"', "the key 'rate' is missing"),
        ("like = kaldi", "not valid TOML.*line 1"),
        ('like = "torchaudio"; frame = 512', "line 2: a frame of 512 samples does not fit an fft of 400"),
        ('like = "kaldi"; high_hz = 9000', "line 2: .* at most 8000"),
        ('like = "kaldi"; frame = 4000', "line 3: 2,400 samples are too few"),
        ('like = "librosa"; mfcc = 13', "line 2: mfcc needs a log"),
        ('like = "kaldi"; top_db = 80', 'line 2: top_db needs log = "db"'),
        ('like = "kaldi"; scale = [1, 2]', "line 2: scale has 2 numbers"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(settings, message, tmp_path):
    with pytest.raises(EdgegenError, match=message):
        read_recipe(written(tmp_path, settings))


def test_a_file_from_windows_reads_the_same(tmp_path):
    clean = read_recipe(path := written(tmp_path, 'like = "kaldi"'))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" # a note\r\n"))
    assert read_recipe(path) == clean


def test_features_that_do_not_fit_are_refused_with_both_shapes(tmp_path):
    with pytest.raises(EdgegenError, match=r"\[1,13,23\], but input 'features' has the shape \[1,49,10\]"):
        compiled(passing_on(1, 49, 10), features=written(tmp_path, 'like = "kaldi"'))


def test_folders_of_wav_files_are_the_samples_if_their_rate_is_right(tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(passing_on(1, 13, 23).SerializeToString())
    (folder := tmp_path / "clips").mkdir()
    for index, clip in enumerate(ref.speech_like(8, SAMPLES)):
        soundfile.write(folder / f"{index}.wav", clip, 16000)
    arguments = ["verify", model, "--features", written(tmp_path, 'like = "kaldi"'), "--calibration", folder]
    assert edgegen(*arguments, "--data", folder, "--layers", "--json").json["outputs"][0]["sqnr_db"] > 60
    soundfile.write(tmp_path / "other.wav", np.zeros(SAMPLES), 8000)
    assert "8,000 Hz, but" in edgegen(*arguments, "--data", tmp_path / "other.wav", status=2).err


@pytest.mark.parametrize(("ram", "keeps_layers"), [(None, False), ("1m", True)])
def test_sliding_transforms_only_new_frames_and_keeps_padded_layers_if_there_is_room(ram, keeps_layers, tmp_path):
    net = Net()
    x = net.conv(net.input(1, 1, 13, 23), 1, 16, (3, 3), pads=[1] * 4)
    for _ in range(3):
        x = net.conv(net.Relu(x), 16, 16, (3, 3), pads=[1] * 4)
    model, clips = net.model(net.GlobalAveragePool(x)), ref.speech_like(8, 2320)
    features = written(tmp_path, 'like = "kaldi"', samples=2320)
    whole, sliding = (compiled(model, clips, features=features, slide=slide, ram=ram) for slide in (None, "1:320"))
    (node,) = (node for node in sliding.program.model.graph.nodes if node.op.name == "spectrogram")
    assert node.output.shape[1] == 2
    assert (sliding.program.plan.state_bytes > 3000) == keeps_layers
    hops = np.pad(clips[0], (240, 0)).reshape(-1, 1, 320)
    (last,), (expected,) = (
        run_reference(sliding.program.model, [hops]),
        run_reference(whole.program.model, [clips[:1, None]]),
    )
    np.testing.assert_array_equal(last[-1], expected[0])
    assert_bit_exact(sliding, inputs=[hops])


@pytest.mark.parametrize("pad", ["reflect", "zeros"])
def test_sliding_over_centred_frames_transforms_only_the_new_ones_and_the_ends(pad, tmp_path):
    features = written(tmp_path, f'like = "torchaudio"; mels = 20; log = "ln"; pad = "{pad}"', samples=4000)
    model, clips = passing_on(1, 20, 21), ref.speech_like(8, 4000)
    whole, sliding = (compiled(model, clips, features=features, slide=slide) for slide in (None, "1:400"))
    (node,) = (node for node in sliding.program.model.graph.nodes if node.op.name == "spectrogram")
    assert node.output.shape[1] == 4
    signal = clips[:2].reshape(-1)
    windows = np.lib.stride_tricks.sliding_window_view(signal, 4000)[::400, None]
    (ours,) = run_reference(sliding.program.model, [hops := signal.reshape(-1, 1, 400)])
    np.testing.assert_array_equal(ours[9:], run_reference(whole.program.model, [windows])[0])
    assert_bit_exact(sliding, inputs=[hops])
