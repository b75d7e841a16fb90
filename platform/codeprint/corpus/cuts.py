"""The automatic split: seeded and stratified, with each row's near duplicates on its side."""

import numpy as np

from codeprint.arrays import Ints

TRAIN, VALIDATION, TEST = range(3)


def sides(classes: Ints, groups: Ints, validation: float, test: float, seed: int) -> Ints:
    """Each row's side, for those shares of each class. Every class keeps a training row."""
    order = np.random.default_rng(seed).permutation(len(classes))
    leaders = order[np.sort(np.unique(groups[order], return_index=True)[1])]  # One a group.
    sizes, side = np.bincount(groups), np.full(groups.max() + 1, TRAIN)
    kept = [groups[order[classes[order] == label][-1]] for label in np.unique(classes)]
    for label, count in zip(*np.unique(classes, return_counts=True), strict=True):
        to_test, to_both = round(count * test), round(count * (validation + test))
        own = groups[leaders[classes[leaders] == label]]
        own = own[(sizes[own] <= to_both) & ~np.isin(own, kept)]
        middles = np.cumsum(sizes[own]) - sizes[own] / 2
        side[own[middles < to_both]] = VALIDATION
        side[own[middles < to_test]] = TEST
    return side[groups]
