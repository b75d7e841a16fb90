"""Validation on whole groups, such as a language or a generator, that training never sees."""

import logging

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from codeprint.arrays import Ints
from codeprint.config import Data
from codeprint.corpus.labels import Labels
from codeprint.corpus.readers.tables import find_column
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
    counts = np.zeros((len(names), len(labels)), np.int64)  # [groups, classes]
    np.add.at(counts, (groups, classes), 1)

    for name in data.held_out:
        if name not in names:
            raise unknown(f"value of {column!r} in data.held_out", name, filter(None, names))
    named = np.array([name != "" for name in names])  # A row without a value is in no group.
    held = np.isin(names, data.held_out) if data.held_out else _draw_groups(counts, named, data)
    if not held.any():
        raise UserError(
            f"No value of {column!r} can be held out: each one holds all the rows of some class."
        )
    chosen = tuple(np.array(names)[held].tolist())
    lost = np.flatnonzero(counts[~held].sum(0) == 0)
    if len(lost):
        raise UserError(
            f"Holding out {', '.join(chosen)} leaves the class {labels.names[lost[0]]!r} "
            "with no training rows. Change data.held_out."
        )
    untouched = counts[held].sum(0) == 0
    validates = held[groups] | (untouched[classes] & usual)
    shown = ", ".join(chosen[:5]) + (f" and {len(chosen) - 5:,} more" if len(chosen) > 5 else "")
    log.info(f"Holding out {column} {shown}: {held[groups].sum():,} rows")
    return pool.subset(np.flatnonzero(~validates)), pool.subset(np.flatnonzero(validates)), chosen


def _draw_groups(counts: Ints, allowed: NDArray[np.bool_], data: Data) -> NDArray[np.bool_]:
    """Groups, in a seeded order, that bring each class near its share of validation rows."""
    sizes = counts.sum(0)
    wanted = sizes * data.validation_share
    taken = np.zeros_like(sizes)
    held = np.zeros(len(counts), bool)
    allowed = allowed & (counts < sizes).all(1)
    for group in np.random.default_rng(data.seed).permutation(np.flatnonzero(allowed)):
        after = taken + counts[group]
        is_first = counts[group][taken == 0].sum() > counts[group].sum() / 2
        is_nearer = np.abs(after - wanted).sum() < np.abs(taken - wanted).sum()
        if (is_first or is_nearer) and (after <= sizes / 2).all():
            held[group] = True
            taken = after
    if allowed.any() and not held.any():  # Every group is over half of some class.
        held[np.flatnonzero(allowed)[counts[allowed].sum(1).argmin()]] = True
    return held
