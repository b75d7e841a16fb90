"""The array types that the package passes around, and their forms in Arrow and on disk."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray

from codeprint.errors import DamagedFile
from codeprint.storage import Location

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Logits = NDArray[np.float32]
Mask = NDArray[np.bool_]
Arrays = dict[str, NDArray[Any]]


def as_rows(column: pa.ListArray | pa.ChunkedArray) -> list[NDArray[Any]]:
    """One array for each row of a list column. Each is a view, not a copy."""
    lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    values = lists.values.to_numpy()
    return [values[start:stop] for start, stop in pairwise(lists.offsets.to_pylist())]


def as_column(rows: Sequence[NDArray[Any]]) -> pa.ListArray:
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, np.concatenate(rows))


def one_hot(classes: Ints, count: int) -> Floats:
    """[rows, count]. Indexing an identity matrix would take the square of `count`."""
    return (classes[:, None] == np.arange(count)).astype(np.float64)


def read_arrays(file: Location) -> Arrays:
    with file.reading(), file.open() as stream:
        return safetensors.numpy.load(stream.read())


def cached_arrays(file: Location, compute: Callable[[], Arrays]) -> Arrays:
    """The arrays in `file`, which is made first if it is missing or damaged."""
    try:
        return read_arrays(file)
    except DamagedFile:
        arrays = compute()
        write_arrays(file, arrays)
        return arrays


def write_arrays(file: Location, arrays: Arrays) -> None:
    # safetensors writes an array's memory as it lies, and reads it back in row order.
    ordered = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with file.create() as stream:
        stream.write(safetensors.numpy.save(ordered))
