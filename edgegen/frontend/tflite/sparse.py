"""Makes a sparse tensor dense.

The file lists the tensor's axes, and then those within a block, in some order. Each is stored whole, or as a list of
the positions that are there, as in a CSR matrix.
"""

from math import prod

import numpy as np
import tflite

from edgegen.graph import Array, Shape

_INDEX_TABLES = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}  # by SparseIndexVector


def dense(values: Array, shape: Shape, sparsity: tflite.SparsityParameters) -> Array:
    """Raises ValueError or LookupError if the parts do not fit together."""
    order = sparsity.TraversalOrderAsNumpy().tolist()
    blocked = sparsity.BlockMapAsNumpy().tolist() if sparsity.BlockMapLength() else []
    columns: list[Array] = []  # for each axis so far, the position along it of each entry
    sizes, count = [], 1
    for level in map(sparsity.DimMetadata, range(len(order))):
        if level.Format() == tflite.DimensionType.DENSE:
            if count * level.DenseSize() > prod(shape):
                raise ValueError("it has more entries than elements")
            repeats, positions = np.full(count, level.DenseSize()), np.tile(np.arange(level.DenseSize()), count)
        else:
            repeats = np.diff(_integers(level.ArraySegmentsType(), level.ArraySegments()))
            positions = _integers(level.ArrayIndicesType(), level.ArrayIndices())
            if len(repeats) != count or repeats.sum() != len(positions):
                raise ValueError("its segments do not fit its indices")
        columns, count = [*(np.repeat(column, repeats) for column in columns), positions], len(positions)
        sizes.append(level.DenseSize())
    coordinates = [columns[order.index(axis)] for axis in range(len(shape))]
    for level_number, axis in enumerate(blocked, start=len(shape)):
        at = order.index(level_number)
        coordinates[axis] = coordinates[axis] * sizes[at] + columns[at]
    result = np.zeros(shape, values.dtype)
    result[tuple(coordinates)] = values[:count]
    return result


def _integers(kind: int, table: tflite.Int32Vector) -> Array:
    vector = _INDEX_TABLES[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)
