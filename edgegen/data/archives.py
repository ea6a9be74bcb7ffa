"""numpy's own files. No pickle is ever loaded."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edgegen.errors import EdgegenError, printable, quoted
from edgegen.graph import Array


def read_numpy(path: Path) -> Array | dict[str, Array]:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else {name: content[name] for name in content.files}
    except OSError as error:
        raise EdgegenError(f"Cannot read {quoted(path)}: {error.strerror}.") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise EdgegenError(
            f"{quoted(path)} is not a .npy or .npz file of numbers ({printable(str(error))}). Save it again with numpy."
        ) from error


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """What numpy.savez writes, but for any names, and the same bytes every time."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array)
    return content.getvalue()
