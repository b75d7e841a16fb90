"""Scores on parts of a split: by length, and by the values of any column."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from codeprint.arrays import Floats, Ints
from codeprint.corpus.readers.tables import find_column
from codeprint.corpus.splits import Split
from codeprint.ensembles.combiner import GUARD_RAMP
from codeprint.metrics import macro_f1_of

LENGTH_EDGES = (0, 250, 500, 1000, 2000, 4000)
MOST_VALUES = 40


@dataclass(frozen=True)
class Slice:
    value: str
    rows: int
    accuracy: float
    macro_f1: float | None  # None if the slice has one true class, as a generator's does.
    total: bool = False


def length_slices(split: Split, truth: Ints, predicted: Ints) -> list[Slice]:
    names = [f"{low:,} to {high - 1:,}" for low, high in pairwise(LENGTH_EDGES)]
    names.append(f"{LENGTH_EDGES[-1]:,} or more")
    bins = np.digitize(split.lengths, LENGTH_EDGES) - 1
    return [_slice(f"{names[i]} characters", bins == i, truth, predicted) for i in np.unique(bins)]


def unfamiliarity_slices(unfamiliarity: Floats, truth: Ints, predicted: Ints) -> list[Slice]:
    low, high = GUARD_RAMP
    names = [f"below {low}", f"{low} to {high}", f"{high} or more"]
    bins = np.digitize(unfamiliarity, GUARD_RAMP)
    return [_slice(names[i], bins == i, truth, predicted) for i in np.unique(bins)]


def column_slices(
    column: str, split: Split, train: Split, truth: Ints, predicted: Ints
) -> list[Slice]:
    """Values that training saw, then those that it didn't, each group under its own total."""
    cells = split.rows.column(column).fill_null("(none)")
    groups = {"all values": np.ones(len(cells), bool)}
    if in_train := find_column(train.schema, column):
        known = train.rows.column(in_train).fill_null("(none)").unique()
        seen = pc.is_in(cells, known).to_numpy(zero_copy_only=False)
        groups = {"seen in training": seen, "unseen in training": ~seen}
    encoded = cells.dictionary_encode()
    codes = encoded.indices.to_numpy()
    slices = []
    for group, inside in groups.items():
        if inside.any():
            slices.append(_slice(group, inside, truth, predicted, total=True))
            sizes = np.bincount(codes[inside])
            commonest = np.argsort(-sizes, kind="stable")[:MOST_VALUES]
            for code in commonest[sizes[commonest] > 0]:
                value = encoded.dictionary[code].as_py()
                slices.append(_slice(value, codes == code, truth, predicted))
    return slices


def _slice(
    value: str, inside: NDArray[np.bool_], truth: Ints, predicted: Ints, *, total: bool = False
) -> Slice:
    truth, predicted = truth[inside], predicted[inside]
    score = macro_f1_of(truth, predicted) if len(np.unique(truth)) > 1 else None
    return Slice(value, len(truth), float((truth == predicted).mean()), score, total)
