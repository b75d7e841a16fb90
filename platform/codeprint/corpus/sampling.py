"""Which rows each step trains on. An epoch is a pure function of the seed, its number and labels.

Rows are positions in the token cache, which is already shuffled. An epoch reshuffles the shards,
and then the rows within each span of shards, so a chunk of steps reads only a few files.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from codeprint.arrays import Ints
from codeprint.config import Sampling

SHARD_ROWS = 2048
SPAN_SHARDS = 8


def stratified(labels: Ints, seed: int | Sequence[int], quota: Callable[[int], int]) -> Ints:
    """Sorted rows: from each class, `quota(its size)` drawn without replacement."""
    order = np.random.default_rng(seed).permutation(len(labels))
    classes = [order[labels[order] == label] for label in np.unique(labels)]
    return np.sort(np.concatenate([rows[: quota(len(rows))] for rows in classes]))


def epoch_order(labels: Ints, sampling: Sampling, seed: int, epoch: int) -> Ints:
    """The epoch's rows in order. How many of each class doesn't depend on `epoch`."""
    rows = _part_of(np.arange(len(labels)), labels, sampling.share, [seed])
    in_majority = labels == np.bincount(labels).argmax()
    if share := sampling.majority_share:
        # Thin whichever side is too large for the share.
        sides = ((rows[in_majority[rows]], share), (rows[~in_majority[rows]], 1 - share))
        total = min(len(side) / part for side, part in sides)
        draw = [seed, epoch if sampling.redraw else 0, 2]
        rows = np.concatenate(
            [_part_of(side, labels, total * part / len(side), draw) for side, part in sides]
        )
    if most := sampling.thin_to:
        many, rest = rows[in_majority[rows]], rows[~in_majority[rows]]
        part = min(1, len(rest) * most / (1 - most) / len(many))
        rows = np.union1d(_part_of(many, labels, part, [seed, epoch, 4]), rest)
    rng = np.random.default_rng([seed, epoch, 3])
    span_of_shard = rng.permutation(len(labels) // SHARD_ROWS + 1) // SPAN_SHARDS
    order = rng.permutation(rows)
    order = order[np.argsort(span_of_shard[order // SHARD_ROWS], kind="stable")]
    return _interleaved(order, in_majority[order]) if share else order


def _part_of(rows: Ints, labels: Ints, share: float, seed: Sequence[int]) -> Ints:
    """That share of each class among `rows`, and at least one row of each."""
    return rows[stratified(labels[rows], seed, lambda size: max(1, round(size * share)))]


def _interleaved(order: Ints, side: NDArray[np.bool_]) -> Ints:
    """Spread both sides evenly, so that every batch has the same mix to within a row."""
    places = np.empty(len(order))
    for chosen in (side, ~side):
        places[chosen] = (np.arange(chosen.sum()) + 0.5) / chosen.sum()
    return order[np.argsort(places, kind="stable")]


def balanced_sample(labels: Ints, limit: int) -> tuple[Ints, NDArray[np.float64]]:
    """At most `limit` rows, as evenly from the classes as can be, and the weight of each.

    Rare classes are kept whole, since macro F1 depends on them most. The weights restore the true
    class shares, without which precision would be flattered.
    """
    sizes = np.bincount(labels)
    caps = np.arange(1, sizes.max() + 1)
    cap = max(1, int((np.minimum(sizes, caps[:, None]).sum(1) <= limit).sum()))
    rows = stratified(labels, 0, lambda _: cap)
    return rows, np.maximum(sizes / cap, 1)[labels[rows]]
