"""Which rows hold the same code, or nearly: by MinHash of 16-byte shingles, without whitespace.

The answer is cached by the content of the rows, because every command that splits a lone file
needs it.
"""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from codeprint.arrays import Arrays, Ints, cached_arrays
from codeprint.corpus.splits import Split
from codeprint.storage import cache_root

log = logging.getLogger(__name__)
SIMILARITY = 0.7  # Jaccard, of two rows' sets of shingles.
SLOTS = 128  # The number of MinHash values. A sketch keeps the low byte of each.
SHINGLE = 16
STEP_ROWS = 128  # So that the arrays of one step stay in the processor's cache.
SLOW_ROWS = 50_000
Sketches = NDArray[np.uint8]  # [rows, SLOTS]


@dataclass(frozen=True)
class Duplicates:
    """For each row, the number of its group. A row that is like no other is a group of one."""

    exact: Ints
    near: Ints  # Exact copies too, and the near duplicates of near duplicates.


def find_duplicates(splits: Sequence[Split]) -> Duplicates:
    """The groups among the rows of all `splits`, taken one split after another."""
    identity = (SIMILARITY, SLOTS, SHINGLE, version("rensa"), [split.digest for split in splits])
    key = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    file = cache_root() / f"duplicates-{key}.safetensors"
    return Duplicates(**cached_arrays(file, lambda: _exact_and_near_groups(splits)))


def _exact_and_near_groups(splits: Sequence[Split]) -> Arrays:
    count = sum(map(len, splits))
    if count >= SLOW_ROWS:
        log.info(f"Looking for duplicates among {count:,} rows")
    hashes, sketches = [], []
    for split in splits:
        for cells in split.rows.read(split.code_column):
            for start in range(0, len(cells), STEP_ROWS):
                texts = cells[start : start + STEP_ROWS].cast(pa.binary()).to_pylist()
                hashes += [hashlib.sha256(text).digest()[:8] for text in texts]
                sketches.append(sketch(texts))
    _, exact = np.unique(np.frombuffer(b"".join(hashes), np.uint64), return_inverse=True)
    return {"exact": exact, "near": near_groups(np.concatenate(sketches))}


def sketch(texts: Sequence[bytes]) -> Sketches:
    from rensa import RMinHash

    # Zeros between the rows keep a shingle from spanning two, and give any row some shingles.
    gap = bytes(SHINGLE)
    packed = [text.translate(None, b" \t\r\n\f\v") for text in texts]
    offsets = np.cumsum([0, *(len(text) + SHINGLE for text in packed)], dtype=np.uint64)
    joined = gap.join([b"", *packed, b""])
    words = np.ndarray(len(joined) - 7, np.uint64, joined, strides=(1,))  # One word at each offset.
    # A shingle is two words, which are mixed into one hash.
    shingles = words[:-9] * np.uint64(0x9E3779B97F4A7C15)
    shingles ^= shingles >> np.uint64(32)
    shingles += words[8:-1]
    shingles *= np.uint64(0xBF58476D1CE4E5B9)
    matrix = RMinHash.digest_matrix_from_flat_token_hashes(shingles, offsets, SLOTS, 0)
    return np.array(matrix.to_rows(), np.uint32).astype(np.uint8)


def near_groups(sketches: Sketches) -> Ints:
    """Rows that agree on a band of 4 slots are compared in full, each with its neighbour alone.

    So a thousand copies of a row cost a thousand comparisons, not half a million.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    bands = sketches.view(np.uint32)
    count = len(sketches)
    pairs = []
    for band in range(bands.shape[1]):
        # Ties are broken by another band, which brings the most alike together.
        keys = bands[:, band].astype(np.uint64) << np.uint64(32) | bands[:, band - 1]
        order = np.argsort(keys, kind="stable")
        ties = np.flatnonzero(np.diff(bands[order, band]) == 0)
        left, right = order[ties], order[ties + 1]
        alike = np.count_nonzero(sketches[left] == sketches[right], axis=1) >= SIMILARITY * SLOTS
        pairs.append(np.stack([left[alike], right[alike]]).astype(np.int32))
    edges = np.concatenate(pairs, axis=1)
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)
