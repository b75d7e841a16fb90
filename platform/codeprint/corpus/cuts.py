"""The automatic split: seeded and stratified, with near duplicates kept in the same split."""

import numpy as np

from codeprint.arrays import Ints
from codeprint.corpus.sampling import by_class

TRAIN, VALIDATION, TEST = range(3)


def assign_splits(
    classes: Ints,
    groups: Ints,
    validation: float,
    test: float,
    seed: int,
    *,
    needs_validation: bool = True,
) -> Ints:
    """TRAIN, VALIDATION or TEST for each row, with those shares of each class.

    A group of near duplicates stays together, and counts towards the class of its first row in the
    shuffled order. Every class keeps a training row. If the classes are all so small that rounding
    leaves no validation row, and one is needed, each class that can spare a group gives one.
    """
    order = np.random.default_rng(seed).permutation(len(classes))
    first_rows = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    sizes = np.bincount(groups)
    counts = np.bincount(classes).tolist()
    reserved = np.zeros(len(sizes), bool)  # For training.
    reserved[[groups[rows[-1]] for rows in by_class(order, classes).values()]] = True
    first_rows = first_rows[~reserved[groups[first_rows]]]
    groups_of = {label: groups[rows] for label, rows in by_class(first_rows, classes).items()}

    split_of_group = np.full(len(sizes), TRAIN)
    for label, own in groups_of.items():
        test_rows = round(counts[label] * test)
        held_out_rows = round(counts[label] * (validation + test))
        fitting = own[sizes[own] <= held_out_rows]
        middles = np.cumsum(sizes[fitting]) - sizes[fitting] / 2
        split_of_group[fitting[middles < held_out_rows]] = VALIDATION
        split_of_group[fitting[middles < test_rows]] = TEST

    if needs_validation and VALIDATION not in split_of_group:
        for label, own in groups_of.items():
            spare = own[(split_of_group[own] == TRAIN) & (sizes[own] <= counts[label] / 2)]
            split_of_group[spare[:1]] = VALIDATION
    return split_of_group[groups]
