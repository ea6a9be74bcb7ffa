"""The outputs that the user's own training code gave, in the form that `run -o` writes."""

from collections.abc import Sequence
from pathlib import Path

from edgegen.data.archives import read_npy, read_npz
from edgegen.data.reading import Request
from edgegen.errors import EdgegenError, bullets, listed, quoted
from edgegen.graph import Array, Port
from edgegen.graph.arrays import shape_text
from edgegen.options import Options

UNNAMED = "arr_0"  # what numpy.savez calls an array that has no name


def load_expected(path: Path, outputs: Sequence[Port], samples: int) -> list[Array]:
    """For each output, an array of [samples, *its shape]. An array with no name goes to the only output."""
    arrays = {UNNAMED: read_npy(path)} if path.suffix == ".npy" else read_npz(path, Request(outputs, [], Options(), {}))
    found, problems = [], []
    for port in outputs:
        names = filter(None, [port.name, port.alias, UNNAMED if len(outputs) == 1 else None])
        array, wanted = next((arrays[x] for x in names if x in arrays), None), (samples, *port.sample_shape)
        if array is None:
            problems.append(f"output {quoted(port.name)}: there is no array of that name, only {listed(arrays)}.")
        elif array.dtype.kind not in "biuf":
            problems.append(f"output {quoted(port.name)}: its array holds {array.dtype}, not real numbers.")
        elif array.squeeze().shape != tuple(size for size in wanted if size != 1):
            problems.append(
                f"output {quoted(port.name)}: its array has the shape {shape_text(array.shape)}, but the samples "
                f"of --data give {shape_text(wanted)}."
            )
        else:
            found.append(array.reshape(samples, *port.shape))
    if problems:
        raise EdgegenError(bullets(f"--expected {quoted(path)} does not fit the model:", problems))
    return found
