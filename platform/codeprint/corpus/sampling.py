"""Which rows each step trains on. An epoch is a pure function of the seed, its number and labels.

Rows are positions in the token cache, which is already shuffled. An epoch reshuffles the shards,
and then the rows within each span of shards, so a chunk of steps reads only a few files.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from codeprint.arrays import Ints
from codeprint.config import Sampling

SHARD_ROWS = 2048
SPAN_SHARDS = 8


def by_class(rows: Ints, labels: Ints) -> dict[int, Ints]:
    """`rows`, which are positions in `labels`, grouped by class. Each group keeps their order."""
    rows = rows[np.argsort(labels[rows], kind="stable")]
    classes, starts = np.unique(labels[rows], return_index=True)
    return dict(zip(classes.tolist(), np.split(rows, starts)[1:], strict=True))


def stratified(labels: Ints, seed: int | Sequence[int], quota: Callable[[int], int]) -> Ints:
    """Sorted rows: from each class, `quota(its size)` drawn without replacement."""
    order = np.random.default_rng(seed).permutation(len(labels))
    classes = by_class(order, labels).values()
    return np.sort(np.concatenate([rows[: quota(len(rows))] for rows in classes]))


def epoch_order(labels: Ints, sampling: Sampling, seed: int, epoch: int) -> Ints:
    """The epoch's rows in order. How many of each class doesn't depend on `epoch`."""
    rows = _subsample(np.arange(len(labels)), labels, sampling.share, [seed])
    in_majority = labels == np.bincount(labels).argmax()
    share = sampling.majority_share
    if share:
        # Thin the majority class or the other classes, whichever is too large for the share.
        majority, others = rows[in_majority[rows]], rows[~in_majority[rows]]
        total = min(len(majority) / share, len(others) / (1 - share))
        draw = [seed, epoch if sampling.redraw else 0, 2]
        majority = _subsample(majority, labels, total * share / len(majority), draw)
        others = _subsample(others, labels, total * (1 - share) / len(others), draw)
        rows = np.concatenate([majority, others])
    if sampling.thin_to:
        majority, others = rows[in_majority[rows]], rows[~in_majority[rows]]
        most_rows = len(others) * sampling.thin_to / (1 - sampling.thin_to)
        majority = _subsample(majority, labels, min(1, most_rows / len(majority)), [seed, epoch, 4])
        rows = np.union1d(majority, others)
    rng = np.random.default_rng([seed, epoch, 3])
    span_of_shard = rng.permutation(len(labels) // SHARD_ROWS + 1) // SPAN_SHARDS
    order = rng.permutation(rows)
    order = order[np.argsort(span_of_shard[order // SHARD_ROWS], kind="stable")]
    return _interleaved(order, in_majority[order]) if share else order


def _subsample(rows: Ints, labels: Ints, share: float, seed: Sequence[int]) -> Ints:
    """That share of each class among `rows`, and at least one row of each."""
    return rows[stratified(labels[rows], seed, lambda size: max(1, round(size * share)))]


def _interleaved(order: Ints, in_majority: NDArray[np.bool_]) -> Ints:
    """Spread the majority class evenly, so that every batch has the same mix to within a row."""
    positions = np.empty(len(order))
    for chosen in (in_majority, ~in_majority):
        positions[chosen] = (np.arange(chosen.sum()) + 0.5) / chosen.sum()
    return order[np.argsort(positions, kind="stable")]


def balanced_sample(labels: Ints, limit: int) -> tuple[Ints, NDArray[np.float64]]:
    """At most `limit` rows, as evenly from the classes as can be, and the weight of each.

    Rare classes are kept whole, since macro F1 depends on them most. The weights restore the true
    class shares, without which precision would be overestimated.
    """
    sizes = np.bincount(labels)
    caps = range(1, sizes.max() + 1)
    cap = max(1, bisect_right(caps, limit, key=lambda cap: np.minimum(sizes, cap).sum()))
    rows = stratified(labels, 0, lambda _: cap)
    return rows, np.maximum(sizes / cap, 1)[labels[rows]]
