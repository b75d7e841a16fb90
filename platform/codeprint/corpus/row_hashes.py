"""A hash for each row's code, by which a member knows the rows that it was trained on."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from codeprint.arrays import cached_arrays, read_arrays, write_arrays
from codeprint.corpus.splits import Split
from codeprint.storage import Location, cache_root

RowHashes = NDArray[np.uint64]
WHITESPACE = b" \t\r\n\f\v"


def hash_rows(texts: Iterable[str]) -> RowHashes:
    """Copies get the same hash even if their whitespace differs. Saved members depend on this."""
    bare = (text.removeprefix("\ufeff").encode().translate(None, WHITESPACE) for text in texts)
    return np.frombuffer(b"".join(hashlib.sha256(one).digest()[:8] for one in bare), "<u8")


def row_hashes_file(split: Split) -> Location:
    """The file in the cache that holds the split's hashes, in its order."""
    file = cache_root() / f"rows-{split.digest[:16]}.safetensors"
    cached_arrays(file, lambda: {"hashes": hash_rows(split.texts())})
    return file


def write_row_hashes(file: Location, hashes: RowHashes) -> None:
    write_arrays(file, {"hashes": hashes})


def read_row_hashes(file: Location) -> RowHashes:
    return read_arrays(file)["hashes"]
