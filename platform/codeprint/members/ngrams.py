"""Ridge regression on hashed n-grams of five views of a text.

Only whether an n-gram occurs counts, not how often.
"""

import re
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codeprint.arrays import Arrays, Floats, Ints
from codeprint.config import added_setting
from codeprint.corpus.text.parsing import ParsedCode, hash_words
from codeprint.members.linear import Features, LinearMember

BITS = 20  # Of an n-gram's id, these hold its hash. The bits above them hold its view.
# Each view's share of a row's squared length, in the order of `Ngrams.extract`.
VIEW_SHARES = np.array([1 / 3, 1 / 3, 1 / 3, 0.1, 0.2], np.float32)
EDGE_CHARACTERS, EDGE_PIECES = 80, 6
MOST_WEIGHTS = 1 << 27  # One for each n-gram and class: 512 MiB. Up to 25 classes never reach it.
ITEMS_AT_ONCE = 1 << 18  # Bounds the memory that hashing a huge row takes.

_MIX = np.uint64(0x9E3779B97F4A7C15)
_TOKEN = re.compile(r"\n[ \t]*|\w+|[^\w\s]| {2,}")
_PIECE = re.compile(r"\n[ \t]*|\w+| +|.")
_MASKS = [(re.compile("[a-z]+"), "a"), (re.compile("[A-Z]+"), "A"), (re.compile(r"\d+"), "0")]


@dataclass(frozen=True)
class Ngrams(LinearMember):
    kind = "ngrams"
    incremental = True

    penalty: float = added_setting(0.5, gt=0)

    def extract(self, code: ParsedCode) -> NDArray[np.int32]:
        """The sorted ids of the n-grams that occur."""
        text = shape = code.text
        for pattern, mask in _MASKS:
            shape = pattern.sub(mask, shape)  # So "Row_count(12)" has the shape "Aa_a(0)".
        characters = np.frombuffer(f"\0{text}\0".encode(), np.uint8)
        views = [
            _hash_ngrams(characters, 4),
            _hash_ngrams(hash_words(["", *_TOKEN.findall(text), ""]), 3),
            _hash_ngrams(hash_words(["", *_PIECE.findall(shape), ""]), 5),
            _hash_ngrams(hash_words(_TOKEN.findall(code.prose)), 2),
            _hash_ngrams(hash_words(_edges("text", text) + _edges("shape", shape)), 1),
        ]
        ids = [view.astype(np.int32) + (number << BITS) for number, view in enumerate(views)]
        ordered = np.sort(np.concatenate(ids))  # Several times quicker than np.unique's hashing.
        return ordered[np.diff(ordered, prepend=-1) > 0]

    def fit_basis(self, features: Features, classes: Ints) -> Arrays:
        """The n-grams that recur. One's value grows as it is rarer, and as it leans to a class."""
        rows_with = np.bincount(np.concatenate(features))
        ids = np.flatnonzero(rows_with >= min(2, rows_with.max()))
        room = MOST_WEIGHTS // len(np.unique(classes))
        if len(ids) > room:  # With very many classes, only the commonest n-grams fit.
            ids = np.sort(ids[np.argsort(-rows_with[ids], kind="stable")[:room]])
        rows_with = rows_with[ids]
        divergence = np.zeros(len(ids))  # Of an n-gram's classes from those of all n-grams.
        for label in np.unique(classes):
            in_class = np.concatenate(list(compress(features, classes == label)))
            counts = np.bincount(in_class, minlength=ids[-1] + 1)[ids]
            prior = (counts.sum() + 1) / rows_with.sum()
            share = (counts + 10 * prior) / (rows_with + 10)
            divergence += share * np.log(share / prior)
        idf = np.log((len(features) + 1) / (rows_with + 1)) + 1
        values = idf * (divergence.clip(0) + 0.003) ** 0.25
        return {"ids": ids, "values": values.astype(np.float32)}

    def design_matrix(self, basis: Arrays, features: Features) -> Any:
        """Sparse. Each view of a row is scaled to its share of the row's squared length."""
        from scipy import sparse

        column_of = np.full(len(VIEW_SHARES) << BITS, -1, np.int32)
        column_of[basis["ids"]] = np.arange(len(basis["ids"]))
        columns, values = [], []
        for ids in features:
            known = ids[column_of[ids] >= 0]
            views = known >> BITS
            unscaled = basis["values"][column_of[known]]
            scales = np.sqrt(VIEW_SHARES[views] / np.bincount(views, unscaled**2)[views])
            columns.append(column_of[known])
            values.append((unscaled * scales).astype(np.float32))
        starts = np.cumsum([0, *map(len, columns)], dtype=np.int32)
        cells = (np.concatenate(values), np.concatenate(columns), starts)
        return sparse.csr_array(cells, shape=(len(features), len(basis["ids"])))

    def solve(self, basis: Arrays, matrix: Any, targets: Floats, features: Features) -> Floats:
        from sklearn.linear_model import Ridge

        ridge = Ridge(self.penalty, fit_intercept=False, copy_X=False, tol=1e-3)
        return ridge.fit(matrix, targets).coef_.T


def _hash_ngrams(items: NDArray[Any], longest: int) -> NDArray[Any]:
    """A hash of every run of up to `longest` items. Some may be repeated."""
    if len(items) > ITEMS_AT_ONCE:
        occurs = np.zeros(1 << BITS, bool)
        for start in range(0, len(items), ITEMS_AT_ONCE - longest):  # The parts overlap.
            occurs[_hash_ngrams(items[start : start + ITEMS_AT_ONCE], longest)] = True
        return np.flatnonzero(occurs)
    state = np.ones(len(items) + 1, np.uint64)
    hashes = []
    for offset in range(longest):
        state = (state[:-1] ^ items[offset:]) * _MIX
        state ^= state >> np.uint64(29)
        hashes.append((state * _MIX) >> np.uint64(64 - BITS))
    return np.concatenate(hashes)


def _edges(view: str, text: str) -> list[str]:
    """How a text starts and stops: a generator's output often breaks off, or ends in a demo."""
    first = _PIECE.findall(text[:EDGE_CHARACTERS])
    last = _PIECE.findall(text[-EDGE_CHARACTERS:])[::-1]
    return [
        f"{view} {end} {''.join(pieces[:count])}"
        for end, pieces in (("first", first), ("last", last))
        for count in range(1, EDGE_PIECES + 1)
    ]
