"""numpy's and ONNX's own files. No pickle is ever loaded."""

import io
import zipfile
from collections.abc import Mapping
from math import ceil, prod
from pathlib import Path
from typing import IO

import numpy as np
import onnx

from edgegen.data.reading import LABELS, Request, check_count, decoding
from edgegen.errors import EdgegenError, quoted
from edgegen.graph import Array

BYTES_PER_VALUE = 8  # where a size in bytes is checked against the limit on values


def read_npy(path: Path) -> Array:
    with decoding(path, "a .npy file"), path.open("rb") as file:
        return _array(file, quoted(path))


def read_npz(path: Path, request: Request) -> dict[str, Array | None]:
    """Arrays that the model has no use for are not read: they are None."""
    arrays: dict[str, Array | None] = {}
    with decoding(path, "a .npz file"), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist() if name.endswith(".npy")}
        if not members:
            raise EdgegenError(
                f"{quoted(path)} is a zip archive with no numpy array in it. Unpack a folder of samples, "
                "save a workbook as CSV, or save PyTorch tensors with numpy.savez."
            )
        for name, member in members.items():
            arrays[name] = None
            if name in [*request.names, "arr_0"]:
                with archive.open(member) as file:
                    if name == LABELS and _header(file)[1].hasobject:
                        request.note(quoted(path), "the labels are pickled Python objects, and were left out")
                        continue
                    arrays[name] = _array(file, f"The array {quoted(name)} of {quoted(path)}")
    return arrays


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The array's shape and type. It leaves the file at its start."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    file.seek(0)
    return shape, dtype


def _array(file: IO[bytes], where: str) -> Array:
    shape, dtype = _header(file)
    if dtype.hasobject:
        raise EdgegenError(
            f"{where} holds pickled Python objects, which are never loaded. Save numbers: numpy.stack(samples)."
        )
    check_count(prod(shape) * ceil(dtype.itemsize / BYTES_PER_VALUE), where)  # one string may be very long
    array = np.lib.format.read_array(file, allow_pickle=False)
    if file.read(1):
        raise EdgegenError(f"{where} has more after its array, as if saved to twice. Save all samples as one array.")
    return array


def read_tensor(path: Path) -> tuple[str, Array]:
    """The name and the values of a serialized TensorProto."""
    with decoding(path, "an ONNX tensor"):
        check_count(path.stat().st_size // BYTES_PER_VALUE, quoted(path))
        tensor = onnx.load_tensor_from_string(path.read_bytes())
        if onnx.external_data_helper.uses_external_data(tensor):
            raise EdgegenError(f"{quoted(path)} keeps its values in another file. Save it with its values.")
        check_count(prod(tensor.dims), quoted(path))
        return tensor.name, onnx.numpy_helper.to_array(tensor)


def npz_bytes(arrays: Mapping[str, Array], comment: bytes = b"") -> bytes:
    """What numpy.savez writes, but for any names, and the same bytes every time."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.comment = comment
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array)
    return content.getvalue()
