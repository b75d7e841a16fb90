"""The automatic split: seeded and stratified, with near duplicates kept in the same split."""

import numpy as np

from codeprint.arrays import Ints

TRAIN, VALIDATION, TEST = range(3)


def assign_splits(classes: Ints, groups: Ints, validation: float, test: float, seed: int) -> Ints:
    """TRAIN, VALIDATION or TEST for each row, with those shares of each class.

    A group of near duplicates stays together, and counts towards the class of its first row in the
    shuffled order. Every class keeps a training row.
    """
    order = np.random.default_rng(seed).permutation(len(classes))
    first_rows = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    sizes = np.bincount(groups)
    split_of_group = np.full(len(sizes), TRAIN)
    reserved = [groups[order[classes[order] == label][-1]] for label in np.unique(classes)]
    for label, count in zip(*np.unique(classes, return_counts=True), strict=True):
        test_rows = round(count * test)
        held_out_rows = round(count * (validation + test))
        candidates = groups[first_rows[classes[first_rows] == label]]
        candidates = candidates[
            (sizes[candidates] <= held_out_rows) & ~np.isin(candidates, reserved)
        ]
        middles = np.cumsum(sizes[candidates]) - sizes[candidates] / 2
        split_of_group[candidates[middles < held_out_rows]] = VALIDATION
        split_of_group[candidates[middles < test_rows]] = TEST
    return split_of_group[groups]
