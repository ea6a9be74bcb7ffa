"""Arrays, numpy's files, ONNX's test sets, and folders of them."""

import io
import os
import pickle
import zipfile
from itertools import pairwise

import numpy as np
import onnx
import pytest
from support.samples import load, refusal

X = np.arange(72, dtype=np.float32).reshape(12, 1, 2, 3)
SHAPE = (1, 2, 3)


def assert_holds(samples, *arrays):
    for got, wanted in zip(samples.inputs, arrays, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("array", [X, X[:, 0], X.astype(np.uint8), X.astype(">f8"), np.asfortranarray(X)])
def test_arrays_are_cast_and_never_rescaled(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "b.npz", x=array)
    np.savez(tmp_path / "c.npz", array)
    for data in [array, {"x": array}, array.tolist(), *tmp_path.iterdir()]:
        samples = load(data, SHAPE, input_range="0:1")
        assert_holds(samples, X)
        assert not samples.notes


def test_axes_of_size_one_may_be_missing_but_not_in_silence():
    samples = load(X[:, 0], (1, 2, 3, 1))
    assert_holds(samples, X[..., None])
    assert "[12,2,3] was taken for [samples,2,3,1]" in samples.notes[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (X[:, 0].transpose(0, 2, 1), "Transpose it"),
        (X.reshape(12, 6), "[12,6], but [samples,2,3] is needed"),
        (X[:0], "empty"),
        (np.where(X == 20, np.nan, X), "sample 3 holds a NaN"),
        (X.astype(np.complex64), "complex64"),
        ([X[0], X[0, 0]], "one shape"),
        ({"y": X}, "only 'y'"),
    ],
)
def test_arrays_that_do_not_fit(data, cause):
    assert cause in refusal(data, SHAPE)


def test_an_integer_input_takes_only_values_that_it_holds():
    assert "cannot hold" in refusal(X + 0.5, SHAPE, np.int64)
    assert "cannot hold" in refusal(X * 10, SHAPE, np.uint8)


def test_unknown_keys_are_not_even_read(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, labels=np.arange(12), files=np.array([{}], object))
    assert load(tmp_path / "a.npz", SHAPE).labels.tolist() == list(range(12))


@pytest.mark.parametrize("labels", [np.arange(5), np.array(["a"] * 5), np.array([{}] * 12, object)])
def test_labels_that_cannot_be_used_get_a_note(tmp_path, labels):
    np.savez(tmp_path / "a.npz", x=X, labels=labels)
    samples = load(tmp_path / "a.npz", SHAPE)
    assert samples.labels is None
    assert "labels" in samples.notes[0]


class LeavesATrace:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_no_pickle_is_loaded(tmp_path):
    objects = np.array([LeavesATrace(tmp_path / "trace")])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "b.npz", x=objects)
    (tmp_path / "c.npy").write_bytes(pickle.dumps(objects))
    for name in ("a.npy", "b.npz", "c.npy"):
        assert "never loaded" in refusal(tmp_path / name, SHAPE)
    assert not (tmp_path / "trace").exists()


def test_a_huge_array_is_refused_by_its_header(tmp_path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (10**12, 2, 3)}
    )
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "b.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    for path in tmp_path.iterdir():
        assert "fewer samples" in refusal(path, SHAPE)


def test_a_file_that_was_saved_to_twice(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.save(file, X[0])
        np.save(file, X[1])
    assert "saved to twice" in refusal(tmp_path / "a.npy", SHAPE)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.npz", b"", "empty"),
        ("a.npz", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.npz", b"PK\x03\x04 cut short", "damaged"),
        ("a.xlsx", b"PK\x03\x04 cut short", "damaged"),
        ("a.mp3", b"ID3", ".wav"),
    ],
)
def test_files_that_hold_no_samples(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    message = refusal(tmp_path / name, SHAPE)
    assert name in message
    assert cause in message


def test_paths_that_hold_no_samples(tmp_path):
    assert "Cannot read" in refusal(tmp_path / "missing.npz", SHAPE)
    assert "holds no samples" in refusal(tmp_path, SHAPE)


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and links")
def test_pipes_and_circular_links_do_not_hang(tmp_path):
    np.save(tmp_path / "a.npy", X)
    (tmp_path / "again").symlink_to(tmp_path)
    assert_holds(load(tmp_path, SHAPE), X)
    os.mkfifo(tmp_path / "pipe.npy")
    assert "pipe" in refusal(tmp_path, SHAPE)


def test_a_folder_is_read_in_counting_order(tmp_path):
    for index, sample in enumerate(X):
        np.save(tmp_path / f"step{index}.npy", sample)
    for name in (".DS_Store", "._step1.npy", "README.txt"):
        (tmp_path / name).write_text("other")
    samples = load(tmp_path, SHAPE)
    assert_holds(samples, X)
    assert len(samples.notes) == 1
    assert "README.txt" in samples.notes[0]


@pytest.mark.parametrize(
    "stems",
    [
        ["B", "a", "b"],
        ["01", "1", "002", "10"],
        ["a (2)", "a-1", "a-2", "a", "a1", "a_1"],
        ["v1.5", "v1.10", "v1"],
        ["f", "z", "é"],
        ["9", "a", "²", "\uff11\uff10", "\uff12"],  # the last two are 10 and 2 in full-width digits
    ],
)
def test_all_but_the_numbers_in_a_name_sort_by_character_code(tmp_path, stems):
    folders = [tmp_path / str(index) for index in range(len(stems) - 1)]
    # In pairs, since some file systems do not tell "B" from "b".
    for folder, (first, second) in zip(folders, pairwise(stems), strict=True):
        folder.mkdir()
        np.save(folder / f"{second}.npy", X[1])
        np.save(folder / f"{first}.npy", X[0])
        assert_holds(load(folder, SHAPE), X[:2])


def test_a_folder_of_text_files(tmp_path):
    for name, text in {"10.txt": "3 4", "2.txt": "1 2", "ReadMe.txt": "5 6", "labels.txt": "7 8"}.items():
        (tmp_path / name).write_text(text)
    samples = load(tmp_path, (1, 2))
    assert samples.inputs[0].tolist() == [[[1, 2]], [[3, 4]]]
    assert "ReadMe.txt' and 1 more: left out" in samples.notes[0]


def test_text_files_beside_another_kind_are_no_samples(tmp_path):
    (tmp_path / "1.csv").write_text("1,2")
    (tmp_path / "1.txt").write_text("3,4")
    samples = load(tmp_path, (1, 2))
    assert samples.inputs[0].tolist() == [[[1, 2]]]
    assert "1.txt': left out" in samples.notes[0]


def test_a_folder_names_the_file_that_does_not_fit(tmp_path):
    np.save(tmp_path / "good.npy", X)
    np.save(tmp_path / "odd.npy", X[..., :2])
    assert "odd.npy" in refusal(tmp_path, SHAPE)
    (tmp_path / "table.csv").write_text("1")
    assert "mixes" in refusal(tmp_path, SHAPE)


def test_a_folder_with_an_entry_for_each_input(tmp_path):
    shapes = {"a": SHAPE, "b": SHAPE}
    np.save(tmp_path / "a.npy", X)
    assert "has 'a', 'b'" in refusal(tmp_path, shapes)
    (tmp_path / "b").mkdir()
    np.save(tmp_path / "b/0.npy", -X[:5])
    assert "different numbers of samples" in refusal(tmp_path, shapes)
    np.save(tmp_path / "b/1.npy", -X[5:])
    np.save(tmp_path / "labels.npy", np.arange(12))
    samples = load(tmp_path, shapes)
    assert_holds(samples, X, -X)
    assert samples.labels.tolist() == list(range(12))
    assert not samples.notes


@pytest.mark.parametrize(("names", "signs"), [(("", ""), (1, -1)), (("b", "a"), (-1, 1))])
def test_onnx_test_sets_go_by_name_or_else_by_number(tmp_path, names, signs):
    (tmp_path / "model.onnx").write_bytes(b"beside them")
    for index, sample in enumerate(X):
        (folder := tmp_path / f"test_data_set_{index}").mkdir()
        for file, name, value in zip(("input_0", "input_1", "output_0"), (*names, "y"), (*signs, 0), strict=True):
            onnx.save_tensor(onnx.numpy_helper.from_array(sample * value, name), folder / f"{file}.pb")
    assert_holds(load(tmp_path, {"a": SHAPE, "b": SHAPE}), X, -X)
    assert_holds(load(tmp_path / "test_data_set_3", {"a": SHAPE, "b": SHAPE}), X[3:4], -X[3:4])
    assert "has 2 input_N.pb files" in refusal(tmp_path, SHAPE)


def test_state_is_taken_only_if_all_of_it_is_there():
    shapes = {"x": SHAPE, "h": SHAPE, "c": SHAPE}
    assert len(load({"x": X, "h": X, "c": X}, shapes, state="hc").state) == 2
    assert not load({"x": X}, shapes, state="hc").notes
    assert "some of the state" in load({"x": X, "h": X}, shapes, state="hc").notes[0]


def test_a_second_file_by_an_inputs_name_is_not_dropped_in_silence(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((3, 2)))
    (tmp_path / "x.csv").write_text("1,2\n")
    (note,) = load(tmp_path, (1, 2)).notes
    assert "x.csv" in note and "left out" in note
