"""Validation on whole groups, such as a language or a generator, that training never sees."""

import logging

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from codeprint.arrays import Floats, Ints
from codeprint.config import Data
from codeprint.corpus.labels import Labels, listed
from codeprint.corpus.readers.tables import find_column
from codeprint.corpus.sampling import by_class
from codeprint.corpus.splits import Split, no_column
from codeprint.errors import UserError, unknown

log = logging.getLogger(__name__)


def hold_out_groups(
    pool: Split, usual: NDArray[np.bool_], labels: Labels, data: Data
) -> tuple[Split, Split, tuple[str, ...]]:
    """The training rows of `pool`, its validation rows, and the groups that were held out.

    A class with no row in those groups keeps its `usual` validation rows. Under a `generator`
    column that is the human class: it is one group, which training can't do without.
    """
    column = find_column(pool.schema, str(data.group_column))
    if column is None:
        raise no_column(pool.rows, pool.schema, "group")
    cells = pc.utf8_trim_whitespace(pool.rows.column(column).fill_null(""))
    values = cells.unique().sort()
    names = values.to_pylist()
    groups = pc.index_in(cells, values).to_numpy()
    classes = labels.classes_of(pool.labels, str(pool.rows))

    for name in data.held_out:
        if name not in names:
            raise unknown(f"value of {column!r} in data.held_out", name, filter(None, names))
    if data.held_out:
        held = np.array([name in data.held_out for name in names])
    else:
        named = np.array([name != "" for name in names])  # A row without a value is in no group.
        held = _draw_groups(groups, classes, named, data)
    if not held.any():
        raise UserError(
            f"No value of {column!r} can be held out: each one holds all the rows of some class."
        )
    chosen = tuple(values.filter(held).to_pylist())
    lost = np.setdiff1d(np.arange(len(labels)), classes[~held[groups]])
    if len(lost):
        raise UserError(
            f"Holding out {', '.join(chosen)} leaves the class {labels.names[lost[0]]!r} "
            "with no training rows. Change data.held_out."
        )
    untouched = ~np.isin(classes, classes[held[groups]])
    validates = held[groups] | (untouched & usual)
    log.info(f"Holding out {column} {listed(chosen, 5)}: {held[groups].sum():,} rows")
    return pool.subset(np.flatnonzero(~validates)), pool.subset(np.flatnonzero(validates)), chosen


def _draw_groups(
    groups: Ints, classes: Ints, named: NDArray[np.bool_], data: Data
) -> NDArray[np.bool_]:
    """Groups, in a seeded order, that bring each class near its share of validation rows."""
    sizes = np.bincount(classes)
    # For each group that leaves every class some rows: its classes, and its rows of each.
    contents = {}
    for group, rows in by_class(np.arange(len(groups)), groups).items():
        present, counts = np.unique(classes[rows], return_counts=True)
        if named[group] and (counts < sizes[present]).all():
            contents[group] = present, counts

    wanted = sizes.astype(np.float64) * data.validation_share
    taken = np.zeros_like(sizes)
    held = np.zeros(len(named), bool)
    for group in np.random.default_rng(data.seed).permutation(list(contents)).tolist():
        present, counts = contents[group]
        fits = (taken[present] + counts <= sizes[present] / 2).all()
        is_first = counts[taken[present] == 0].sum() > counts.sum() / 2
        if fits and (is_first or _is_nearer(taken, wanted, present, counts)):
            held[group] = True
            taken[present] += counts
    if contents and not held.any():  # Every group is over half of some class.
        held[min(contents, key=lambda group: contents[group][1].sum())] = True
    return held


def _is_nearer(taken: Ints, wanted: Floats, present: Ints, counts: Ints) -> bool:
    """Whether `counts` more rows of the classes `present` bring `taken` nearer to `wanted`."""
    excess = taken[present] - wanted[present]
    gain = np.abs(excess).sum() - np.abs(excess + counts).sum()
    if abs(gain) > 1e-6:
        return bool(gain > 0)
    # The rounding of the sums over all classes settles a tie, and stored runs depend on the result.
    after = taken.copy()
    after[present] += counts
    return bool(np.abs(after - wanted).sum() < np.abs(taken - wanted).sum())
