"""Images and WAV files."""

import wave

import numpy as np
import pytest
import soundfile
from PIL import Image
from support.samples import load, refusal

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)
PCM = np.array([-32768, -256, 0, 256, 16384, 32512, 512, -512], np.int16)


def image_file(folder, pixels=PIXELS, name="a.png", **settings):
    folder.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(folder / name, **settings)
    return folder / name


def sound_file(folder, frames=PCM, name="a.wav", rate=16000):
    with wave.open(str(folder / name), "wb") as file:
        file.setparams((frames[0].size, 2, rate, 0, "NONE", ""))
        file.writeframes(frames.astype("<i2").tobytes())
    return folder / name


@pytest.mark.parametrize(
    ("shape", "options", "wanted"),
    [
        ((1, 3, 5, 6), {"input_range": "0:255"}, PLANES),
        ((1, 3, 5, 6), {"input_range": "0:255", "input_layout": "channels-last"}, PLANES),
        ((1, 5, 6, 3), {"input_range": "-1:1"}, PIXELS / 127.5 - 1),
        ((3, 5, 6), {"input_range": "0:1", "bgr": True}, PLANES[::-1] / 255),
        ((1, 5, 6, 3), {"dtype": np.uint8}, PIXELS),
        ((1, 5, 6, 3), {"dtype": np.int8, "input_range": "-128:127"}, PIXELS - 128.0),
        ((1, 3, 5, 6), {"input_range": "0:1,0:2,0:3"}, PLANES / 255 * np.reshape([1, 2, 3], (3, 1, 1))),
    ],
)
def test_full_scale_maps_onto_the_range(tmp_path, shape, options, wanted):
    image_file(tmp_path)
    samples = load(tmp_path, shape, **options)
    np.testing.assert_allclose(samples.inputs[0], wanted.reshape(1, *shape), atol=1e-6)
    assert not samples.notes


def test_media_need_a_range(tmp_path):
    assert "--input-range" in refusal(image_file(tmp_path), (1, 3, 5, 6))
    assert "--input-range" in refusal(sound_file(tmp_path), (1, 8))


@pytest.mark.parametrize("shape", [(1, 1, 5, 6), (1, 5, 6, 1), (1, 5, 6), (5, 6), (1, 30)])
@pytest.mark.parametrize("pixels", [PLANES[0], PLANES[0].astype(np.uint16) * 257])
def test_grey_images(tmp_path, shape, pixels):
    samples = load(image_file(tmp_path, pixels), shape, input_range="0:255")
    np.testing.assert_array_equal(samples.inputs[0].reshape(5, 6), PLANES[0])


@pytest.mark.parametrize(
    ("pixels", "shape", "wanted", "change"),
    [
        (np.full((9, 9, 3), 7, np.uint8), (1, 3, 5, 6), 7, "resized to 6 x 5"),
        (np.full((5, 6, 3), [255, 0, 0], np.uint8), (1, 1, 5, 6), 76, "turned grey"),
        (np.full((5, 6, 4), 7, np.uint8), (1, 3, 5, 6), 7, "transparency"),
    ],
)
def test_changes_to_images_are_told_once(tmp_path, pixels, shape, wanted, change):
    for name in ("a.png", "b.png", "c.PNG"):
        image_file(tmp_path, pixels, name)
    samples = load(tmp_path, shape, input_range="0:255")
    assert (samples.inputs[0] == wanted).all()
    (note,) = samples.notes
    assert "and 2 more" in note
    assert change in note


def test_a_photo_is_turned_upright(tmp_path):
    (exif := Image.Exif())[0x0112] = 6  # to be shown a quarter turn clockwise
    path = image_file(tmp_path, np.rot90(PIXELS), exif=exif)
    np.testing.assert_array_equal(load(path, (5, 6, 3), np.uint8).inputs[0][0], PIXELS)


def test_numbered_subfolders_are_labels(tmp_path):
    for label in (10, 2):
        image_file(tmp_path / str(label))
    assert load(tmp_path, (5, 6, 3), np.uint8).labels.tolist() == [2, 10]


def test_images_that_are_refused(tmp_path):
    path = image_file(tmp_path)
    for shape in [(1, 8, 5, 6), (1, 3, 9, 3), (1, 49)]:
        assert "does not tell a height" in refusal(path, shape, np.uint8)
    path.write_bytes(path.read_bytes()[:80])
    assert "damaged" in refusal(path, (5, 6, 3), np.uint8)
    film = image_file(tmp_path, name="a.gif", save_all=True, append_images=[Image.fromarray(~PIXELS)])
    assert "several frames" in refusal(film, (5, 6, 3), np.uint8)
    Image.new("1", (9000, 9000)).save(path)
    assert "more than" in refusal(path, (5, 6, 3), np.uint8)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT"])
@pytest.mark.parametrize("container", ["WAV", "WAVEX"])
def test_every_wav_encoding_has_the_same_full_scale(tmp_path, subtype, container):
    soundfile.write(tmp_path / "a.wav", PCM / 32768, 16000, subtype, format=container)
    np.testing.assert_array_equal(load(tmp_path, (1, 8), input_range="-1:1").inputs[0], [[PCM / 32768]])


def test_an_integer_range_gives_the_pcm_itself(tmp_path):
    samples = load(sound_file(tmp_path, PCM + 1), (1, 1, 8), input_range="-32768:32767")
    assert samples.inputs[0].ravel().tolist() == (PCM + 1).tolist()
    assert not samples.notes
    assert load(tmp_path, (1, 8), np.uint8).inputs[0].ravel().tolist() == (PCM // 256 + 128).tolist()


@pytest.mark.parametrize(
    ("frames", "shape", "wanted", "change"),
    [
        (PCM, (1, 3), PCM[:6], "rest was left out"),
        (PCM, (1, 10), [*PCM, 0, 0], "padded"),
        (PCM.reshape(4, 2), (1, 4), PCM.reshape(4, 2).mean(axis=1), "averaged"),
        (PCM.reshape(4, 2), (1, 2, 4), [*PCM[::2], *PCM[1::2]], ""),
        (PCM.reshape(4, 2), (1, 4, 2), PCM, ""),
    ],
)
def test_recordings_are_fitted_to_the_input(tmp_path, frames, shape, wanted, change):
    samples = load(sound_file(tmp_path, frames), shape, input_range="-32768:32767")
    np.testing.assert_array_equal(samples.inputs[0].ravel(), wanted)
    assert change in samples.notes[0] if change else not samples.notes


def test_recordings_that_are_refused(tmp_path):
    path = sound_file(tmp_path)
    assert "MFCC" in refusal(path, (1, 49, 10, 1), input_range="-1:1")
    sound_file(tmp_path, name="b.wav", rate=44100)
    assert "44,100 Hz" in refusal(tmp_path, (1, 8), input_range="-1:1")
    path.write_bytes(path.read_bytes()[:-12])
    assert "shorter than its header says" in refusal(path, (1, 8), input_range="-1:1")


def test_data_at_another_rate_than_the_calibration_is_refused(tmp_path):
    for rate in 8000, 16000:
        soundfile.write(tmp_path / f"{rate}.wav", np.zeros(10), rate)
    calibration = load(tmp_path / "16000.wav", (1, 10), input_range="-1:1")
    assert "at 8,000 Hz" in refusal(tmp_path / "8000.wav", (1, 10), calibration=calibration, input_range="-1:1")
    assert len(load(tmp_path / "16000.wav", (1, 10), calibration=calibration, input_range="-1:1")) == 1
