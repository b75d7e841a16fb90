"""The light members. Each is a linear regression of the classes on its own features.

A kind `read`s a row's raw values, learns a `basis` from a sample of those, with it turns raw values
into a `matrix`, and `solve`s for weights. All that it learns is arrays, which safetensors can hold.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import cdist

from codeprint.corpus.sampling import Ints, check_rows
from codeprint.model.light import grams, measures
from codeprint.model.light.source import Source
from codeprint.model.store import Arrays

Raw = Sequence[NDArray[Any]]
Floats = NDArray[np.float64]
LANDMARKS = 1500
NGRAM_PENALTY, STYLE_PENALTY = 0.5, 0.3
LOGIT_SCALE, CONTRAST_SCALE = 4, 0.2  # For a member alone. The learned vote finds its own scales.


@dataclass(frozen=True)
class Kind:
    read: Callable[[Source], NDArray[Any]]
    basis: Callable[[Raw, Ints], Arrays]
    matrix: Callable[[Arrays, Raw], Any]
    solve: Callable[[Arrays, Any, Floats, Raw], Floats]
    # With more features than a shard has rows, a shard can only correct the weights so far.
    incremental: bool = False
    transfers: bool = False  # Whether it is trusted on unfamiliar code.

    def logits(self, arrays: Arrays, raw: Raw) -> NDArray[np.float32]:
        """The regression gives each class's probability less its share. That varies less for a
        rare class, so it is scaled up."""
        excess = self.matrix(arrays, raw) @ arrays["weights"]
        return (LOGIT_SCALE * excess / arrays["shares"] ** 0.25).astype(np.float32)


def _vocabulary(raw: Raw, classes: Ints) -> Arrays:
    """The grams that recur. A gram's value grows as it is rarer, and as it leans to a class."""
    rows = np.bincount(np.concatenate(raw))
    ids = np.flatnonzero(rows >= min(2, rows.max()))
    rows, divergence = rows[ids], np.zeros(len(ids))
    for label in np.unique(classes):
        own = np.concatenate(list(compress(raw, classes == label)))
        counts = np.bincount(own, minlength=ids[-1] + 1)[ids]
        usual = (counts.sum() + 1) / rows.sum()
        share = (counts + 10 * usual) / (rows + 10)
        divergence += share * np.log(share / usual)
    idf = np.log((len(raw) + 1) / (rows + 1)) + 1
    return {"ids": ids, "values": (idf * (divergence.clip(0) + 0.003) ** 0.25).astype(np.float32)}


def _weighted(basis: Arrays, raw: Raw) -> sparse.csr_array:
    column_of = np.full(len(grams.VIEW_SHARES) << grams.BITS, -1, np.int32)
    column_of[basis["ids"]] = np.arange(len(basis["ids"]))
    columns, values = [], []
    for ids in raw:
        known = ids[column_of[ids] >= 0]
        views, own = known >> grams.BITS, basis["values"][column_of[known]]
        scales = np.sqrt(grams.VIEW_SHARES[views] / np.bincount(views, own**2)[views])
        columns.append(column_of[known])
        values.append((own * scales).astype(np.float32))
    starts = np.cumsum([0, *map(len, columns)], dtype=np.int32)
    cells = (np.concatenate(values), np.concatenate(columns), starts)
    return sparse.csr_array(cells, shape=(len(raw), len(basis["ids"])))


def _roots(raw: Raw) -> Floats:
    """Most measures are rates with a long tail."""
    values = np.array(raw, np.float64)
    return np.sign(values) * np.sqrt(np.abs(values))


def _scales(raw: Raw, classes: Ints) -> Arrays:
    roots = _roots(raw)
    return {"mean": roots.mean(0), "spread": np.where(np.ptp(roots, 0) > 0, roots.std(0), np.inf)}


def _standard(basis: Arrays, raw: Raw) -> Floats:
    """Clipped, so that no one measure can decide a row."""
    return ((_roots(raw) - basis["mean"]) / basis["spread"]).clip(-3, 3)


def _likeness(rows: Floats, landmarks: Floats) -> Floats:
    """A Laplacian kernel."""
    return np.exp(-cdist(rows, landmarks, "cityblock") / rows.shape[1])


def _landmarks(raw: Raw, classes: Ints) -> Arrays:
    """Rows of every class, to which a row's likeness is measured. In that, a measure counts by how
    far apart its class means lie."""
    scales = _scales(raw, classes)
    rows = _standard(scales, raw)
    groups = [rows[classes == label] for label in np.unique(classes)]
    apart = np.sqrt(sum(len(own) * (own.mean(0) - rows.mean(0)) ** 2 for own in groups)) + 1e-9
    relevance = apart / apart.mean()
    chosen = rows[check_rows(classes, LANDMARKS)[0]]
    return scales | {"relevance": relevance, "landmarks": chosen * relevance}


def _kernel(basis: Arrays, raw: Raw) -> Floats:
    return _likeness(_standard(basis, raw) * basis["relevance"], basis["landmarks"])


def _kernel_ridge(basis: Arrays, matrix: Floats, targets: Floats, raw: Raw) -> NDArray[Any]:
    """In Nyström's approximation. The small ridge allows for equal landmarks."""
    marks = basis["landmarks"]
    penalty = STYLE_PENALTY * _likeness(marks, marks) + 1e-4 * np.eye(len(marks))
    return np.linalg.solve(matrix.T @ matrix + penalty, matrix.T @ targets)


def _ridge(basis: Arrays, matrix: sparse.csr_array, targets: Floats, raw: Raw) -> Floats:
    from sklearn.linear_model import Ridge

    ridge = Ridge(NGRAM_PENALTY, fit_intercept=False, copy_X=False, tol=1e-3)
    return ridge.fit(matrix, targets).coef_.T


def _contrasts(basis: Arrays, matrix: Floats, targets: Floats, raw: Raw) -> Floats:
    """Weigh each habit alone, by how it goes with the classes within a family of languages.

    How habits offset one another belongs to one corpus, while the direction of each carries over.
    Both families count equally unless one is tiny, so a quirk of one's sources tends to cancel.
    """
    braces = np.array([values[-1] > 0 for values in raw])
    within = np.zeros_like(targets)
    for family in (braces == value for value in np.unique(braces)):
        centred = targets[family] - targets[family].mean(0)
        within[family] = centred / max(family.sum(), len(raw) / 10)
    return CONTRAST_SCALE * matrix.T @ within


KINDS = {
    "ngrams": Kind(grams.grams, _vocabulary, _weighted, _ridge, incremental=True),
    "style": Kind(measures.style, _landmarks, _kernel, _kernel_ridge),
    "habits": Kind(measures.habits, _scales, _standard, _contrasts, transfers=True),
}
