"""Which rows each step trains on. An epoch is a pure function of the seed, its number and labels.

Rows are positions in the token cache, which is already shuffled. An epoch reshuffles the shards,
and then the rows within each span of shards, so a stretch of steps reads only a few files.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from codeprint.config import Sampling

Ints = NDArray[np.int64]
SHARD_ROWS = 2048
SPAN_SHARDS = 8


def stratified(labels: Ints, seed: int, quota: Callable[[int], int]) -> Ints:
    """Sorted rows: from each class, `quota(its size)` drawn without replacement."""
    order = np.random.default_rng(seed).permutation(len(labels))
    classes = [order[labels[order] == label] for label in np.unique(labels)]
    return np.sort(np.concatenate([rows[: quota(len(rows))] for rows in classes]))


def training_rows(labels: Ints, sampling: Sampling, seed: int) -> Ints:
    """The rows in use, the same in every epoch: a share of each class, and at least one."""
    return stratified(labels, seed, lambda size: max(1, round(size * sampling.share)))


def epoch_order(labels: Ints, sampling: Sampling, seed: int, epoch: int) -> Ints:
    """The epoch's rows in order. Its length doesn't depend on `epoch`."""
    rng = np.random.default_rng([seed, epoch, 0])
    rows = training_rows(labels, sampling, seed)
    span_of_shard = rng.permutation(len(labels) // SHARD_ROWS + 1) // SPAN_SHARDS
    order = rng.permutation(rows)
    order = order[np.argsort(span_of_shard[order // SHARD_ROWS], kind="stable")]
    if sampling.majority_share is None:
        return order
    return _balanced(order, labels, sampling.majority_share, rng)


def _balanced(order: Ints, labels: Ints, share: float, rng: np.random.Generator) -> Ints:
    """Thin the side that is too large, then interleave so every batch holds `share` of the
    largest class, to within a row."""
    in_majority = labels[order] == np.bincount(labels).argmax()
    majority, rest = order[in_majority], order[~in_majority]
    total = min(len(majority) / share, len(rest) / (1 - share))
    rows, places = [], []
    for side, part in ((majority, share), (rest, 1 - share)):
        count = max(1, round(total * part))
        rows.append(side[np.sort(rng.choice(len(side), count, replace=False))])
        places.append((np.arange(count) + 0.5) / count)
    return np.concatenate(rows)[np.argsort(np.concatenate(places), kind="stable")]


def check_rows(labels: Ints, limit: int) -> tuple[Ints, NDArray[np.float64]]:
    """About `limit` validation rows for early checks, and the weight that each stands for.

    Rare classes are kept whole, since macro F1 depends on them most. The weights restore the true
    class shares, without which precision would be flattered.
    """
    sizes = np.bincount(labels)
    caps = np.arange(1, sizes.max() + 1)
    cap = max(1, int((np.minimum(sizes, caps[:, None]).sum(1) <= limit).sum()))
    rows = stratified(labels, 0, lambda _: cap)
    return rows, np.maximum(sizes / cap, 1)[labels[rows]]
