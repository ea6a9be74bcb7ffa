"""Tells what a file or a folder holds, and gathers its samples."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgegen.data.archives import read_npy, read_npz, read_tensor
from edgegen.data.fitting import fitted, only_input
from edgegen.data.media import read_image, read_sound
from edgegen.data.reading import LABELS, STARTS, Arrays, Request, TooShort, check_count, decoding
from edgegen.data.rows import read_csv
from edgegen.errors import EdgegenError, listed, quoted

_SUFFIXES = {
    "numpy files": ".npy .npz",
    "images": ".png .jpg .jpeg .bmp .gif .tif .tiff .webp .pgm .ppm",
    "WAV files": ".wav .wave",
    "CSV files": ".csv .tsv",
    "text files": ".txt",
    "ONNX tensors": ".pb",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_CLUTTER = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini", re.DOTALL)
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|labels)\.txt", re.IGNORECASE)
_NUMPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"
# What other files start with, and what to do about them.
_LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data itself with `git lfs pull`",
    b"\x80": "a pickle, which is never loaded. Save the samples with numpy.savez",
    b"\x89HDF": "an HDF5 file. Save the samples with numpy.savez",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
}


def read_path(path: Path, request: Request) -> Arrays:
    with decoding(path, "a file or a folder of samples"):
        path.stat()
    return _read_folder(path, request) if path.is_dir() else _read_file(path, request)


def _read_file(path: Path, request: Request) -> Arrays:
    where, kind = quoted(path), _KINDS.get(path.suffix.lower())
    if not path.is_file():
        raise EdgegenError(f"{where} is a pipe, a device or a broken link. Give a file.")
    with decoding(path, "a file of samples"), path.open("rb") as file:
        head = file.read(max(map(len, _LOOKALIKES)))
    if not head:
        raise EdgegenError(f"{where} is empty. Save it again.")
    for magic, description in _LOOKALIKES.items():
        if head.startswith(magic):
            raise EdgegenError(f"{where} is {description}.")
    content: object
    if head.startswith(_ZIP_MAGIC) and (kind == "numpy files" or head.startswith(b"PK\x03\x04")):
        content = read_npz(path, request)
    elif head.startswith(_NUMPY_MAGIC) or kind == "numpy files":
        content = read_npy(path)
    elif kind == "images":
        content = read_image(path, only_input(request, where), request)
    elif kind == "WAV files":
        content = read_sound(path, only_input(request, where), request)
    elif kind == "ONNX tensors":
        content = read_tensor(path)[1]
    elif kind or path.suffix.lower() in (".dat", ""):
        content = read_csv(path, request)
    else:
        raise EdgegenError(f"{where} is no kind of data that can be read. The kinds are {' '.join(_KINDS)}.")
    return fitted(content, request, where)


def _read_folder(folder: Path, request: Request) -> Arrays:
    entries, where = _entries(folder), quoted(folder)
    if sets := [entry for entry in entries if entry.is_dir() and entry.name.startswith("test_data_set_")]:
        return _joined((_read_test_set(each, request) for each in sets), request, where)
    if (folder / "input_0.pb").is_file():
        return _read_test_set(folder, request)
    named = {
        request.aliases.get(name, name): entry
        for entry in entries
        for name in request.names
        if name in (entry.name, entry.stem)
    }
    if all(port.name in named for port in request.inputs):
        return _read_by_name(folder, named, request)
    return _joined(_read_files(folder, request), request, where)


def _read_files(folder: Path, request: Request) -> Iterator[Arrays]:
    """A log that is too short is left out, unless all of them are."""
    files, refusals = _sample_files(folder, request), []
    for path in files:
        folder_class = path.parent.name if path.parent.parent == folder else None
        try:
            arrays = _read_file(path, replace(request, folder_class=folder_class))
        except TooShort as refusal:
            refusals.append(refusal)
            request.note(quoted(path), "left out, since it has too few steps for one sample")
        else:
            yield _labelled(arrays, folder_class, request, quoted(path)) if folder_class else arrays
    if len(refusals) == len(files):
        raise refusals[0]


def _read_test_set(folder: Path, request: Request) -> Arrays:
    """Tensors go by their names if those are the inputs', and else by their numbers."""
    tensors = [read_tensor(path) for path in _entries(folder) if re.fullmatch(r"input_\d+\.pb", path.name)]
    names, arrays = [port.name for port in request.inputs], dict(tensors)
    if not arrays.keys() >= set(names):
        if len(tensors) != len(names):
            raise EdgegenError(
                f"{quoted(folder)} has {len(tensors)} input_N.pb files, named {listed(name for name, _ in tensors)}, "
                f"but the model's inputs are {listed(names)}. Give one file for each."
            )
        arrays = {name: array for name, (_, array) in zip(names, tensors, strict=True)}
    return fitted(arrays, request, quoted(folder))


def _read_by_name(folder: Path, named: dict[str, Path], request: Request) -> Arrays:
    """A folder that has a file or a folder for each input."""
    arrays: Arrays = {}
    unread = _entries(folder)
    for port in [*request.inputs, *request.state]:
        if path := named.pop(port.name, None):
            part = read_path(path, replace(request, inputs=[port], state=[]))
            if LABELS in arrays and LABELS in part and part[LABELS].dtype == object:  # a number wins over a name
                del part[LABELS]
            if STARTS in arrays and STARTS in part and len(arrays[STARTS]) == len(part[STARTS]):
                part[STARTS] |= arrays[STARTS]
            arrays |= part
            unread = [entry for entry in unread if entry != path]
    if LABELS in named and named[LABELS].suffix == ".npy":
        arrays[LABELS] = read_npy(named[LABELS])
        unread.remove(named[LABELS])
    for entry in unread:
        request.note(quoted(entry), "left out, since only one file or folder by each input's name is read")
    return fitted(arrays, request, quoted(folder))


def _sample_files(folder: Path, request: Request) -> list[Path]:
    """The files within `folder` that hold samples. They must all be of one kind."""
    kinds = {path: _kind_in_a_folder(path) for path in _files(folder, set())}
    # Beside samples of another kind, text files are notes or annotations.
    sample_kinds = set(kinds.values()) - {None, "text files"} or {"text files"}
    by_kind: dict[str, list[Path]] = {}
    for path, kind in kinds.items():
        if kind and kind in sample_kinds:
            by_kind.setdefault(kind, []).append(path)
        else:
            request.note(quoted(path), "left out, as no file of samples")
    if len(by_kind) > 1:
        mixture = " and ".join(f"{kind} such as {quoted(paths[0].name)}" for kind, paths in by_kind.items())
        raise EdgegenError(f"{quoted(folder)} mixes {mixture}. Keep the samples in a folder of their own.")
    if not by_kind:
        raise EdgegenError(f"{quoted(folder)} holds no samples. The kinds that are read are {' '.join(_KINDS)}.")
    return by_kind.popitem()[1]


def _kind_in_a_folder(path: Path) -> str | None:
    if path.stem == LABELS or _ABOUT_THE_DATA.fullmatch(path.name):
        return None
    return _KINDS.get(path.suffix.lower())


def _files(folder: Path, seen: set[str]) -> Iterator[Path]:
    """All files within `folder`. `seen` keeps links from leading in circles."""
    seen.add(os.path.realpath(folder))
    for entry in _entries(folder):
        if not entry.is_dir():
            yield entry
        elif os.path.realpath(entry) not in seen:
            yield from _files(entry, seen)


def _entries(folder: Path) -> list[Path]:
    """In the order that people count in, with 2 before 10."""
    from natsort import natsorted, ns  # here, so that a build without a folder does not wait for it

    with decoding(folder, "a folder"):
        entries = [entry for entry in folder.iterdir() if not _CLUTTER.fullmatch(entry.name)]
    return natsorted(entries, key=_sort_key, alg=ns.PRESORT)  # PRESORT settles ties, such as 01 and 1


def _sort_key(entry: Path) -> str:
    """The name, spelled so that all but its numbers sort by character code. Labels are matched by this order.

    natsort would put "a1.png" before "a.png". A "/" before each number prevents that: it is the character just below
    the digits, and no name has one. natsort would also take accents apart and count in other scripts' digits, so
    whatever is not ASCII is escaped.
    """
    escaped = os.fsencode(entry.name).decode("ascii", "surrogateescape")
    return re.sub(r"[0-9]+", r"/\g<0>", escaped)


def _labelled(arrays: Arrays, folder_class: str, request: Request, where: str) -> Arrays:
    """A subfolder holds the samples of one class. A number wins over a name, and else the file's own labels win."""
    count, own = _count(arrays), arrays.get(LABELS)
    if not re.fullmatch(r"[0-9]{1,6}", folder_class):
        return {LABELS: np.full(count, folder_class, object)} | arrays
    if own is not None and own.dtype != object:
        return arrays
    if own is not None:
        request.note(where, "the class is the number of the folder, and not the name in the file")
    return arrays | {LABELS: np.full(count, int(folder_class))}


def _count(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def _joined(parts: Iterable[Arrays], request: Request, where: str) -> Arrays:
    """The samples of several files, one file after another.

    Each file starts a recording, unless each holds just one sample, as the frames of a film do.
    """
    gathered, values = [], 0
    for part in parts:
        gathered.append(part)
        values += sum(array.size for array in part.values())
        check_count(values, where)
    has_recordings = any(_count(part) > 1 for part in gathered)
    for part in gathered:
        part.setdefault(STARTS, np.zeros(_count(part), bool))[0] = has_recordings
    joined = {}
    for name in dict.fromkeys(name for part in gathered for name in part):
        if all(name in part for part in gathered) and len({part[name].shape[1:] for part in gathered}) == 1:
            joined[name] = np.concatenate([part[name] for part in gathered])
        else:
            request.note(where, f"{quoted(name)} was left out, since the files do not all have it alike")
    return joined
