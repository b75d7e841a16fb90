"""What in a corpus would waste a training run. Errors stop one, and warnings don't."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from codeprint.arrays import Ints
from codeprint.corpus.audit.contradictions import check_labels, names_of
from codeprint.corpus.audit.duplicates import find_duplicates
from codeprint.corpus.raw import RawCorpus
from codeprint.corpus.splits import Split

FEW_ROWS, EXAMPLES = 10, 3


@dataclass(frozen=True)
class Audit:
    splits: dict[str, dict[str, Any]]
    duplicates: list[dict[str, Any]]
    conflicting_labels: dict[str, Any]
    tokens: dict[str, dict[str, float]]  # By member.
    errors: list[str]
    warnings: list[str]


def audit_rows(raw: RawCorpus) -> Audit:
    """Everything but the tokens, which depend on a recipe."""
    values = raw.label_values
    names = names_of(values, raw.label_map) if raw.label_map else {}
    splits = {name: _describe(split, values, names) for name, split in raw.splits.items()}
    duplicates, conflicts = _duplicates(raw, values)
    errors, slips = check_labels(raw)
    warnings = [*_warnings(splits, duplicates, conflicts), *slips]
    return Audit(splits, duplicates, conflicts, {}, errors, warnings)


def _describe(split: Split, values: list[str], names: dict[str, str]) -> dict[str, Any]:
    labels = split.labels
    classes = {} if labels is None else {v: pc.equal(labels, v).true_count for v in values}
    median, high, longest = np.percentile(split.lengths, [50, 99, 100]).astype(int).tolist()
    return {
        "rows": len(split),
        "classes": {names.get(value, value): count for value, count in classes.items()},
        "empty": int((split.lengths == 0).sum()),
        "repeated_ids": len(split) - len(split.ids.unique()),
        "characters": {"median": median, "p99": high, "max": longest},
    }


def _duplicates(raw: RawCorpus, values: list[str]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    names, splits = list(raw.splits), list(raw.splits.values())
    found = find_duplicates(splits)
    starts = [0, *accumulate(map(len, splits))]
    spans = [np.arange(start, start + len(s)) for start, s in zip(starts, splits, strict=False)]

    def where(row: int) -> str:
        place = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{names[place]} row {row - starts[place] + 1}".removeprefix("all ")

    def examples(rows: Ints, twins: Ints) -> list[list[str]]:
        return [[where(twins[i]), where(row)] for i, row in enumerate(rows[:EXAMPLES])]

    table = []
    for earlier, later in combinations_with_replacement(range(len(splits)), 2):
        rows = spans[later]
        exact, near = (_twins(g, spans[earlier], rows) for g in (found.exact, found.near))
        table.append(
            {
                "split": names[later],
                "of": names[earlier],
                "exact": int((exact >= 0).sum()),
                "near": int(((near >= 0) & (exact < 0)).sum()),
                "examples": examples(rows[near >= 0], np.where(exact >= 0, exact, near)[near >= 0]),
            }
        )

    labels = [pa.nulls(len(s), pa.string()) if s.labels is None else s.labels for s in splits]
    classes = pc.index_in(pa.concat_arrays(labels), pa.array(values, pa.string())).fill_null(-1)
    classes = classes.to_numpy()
    rows = np.flatnonzero(classes >= 0)
    twins = _twins(found.exact, rows, rows)
    differs = (twins >= 0) & (classes[twins] != classes[rows])
    disputed = np.unique(found.exact[rows[differs]])
    conflicts = {
        "texts": len(disputed),
        "rows": int(np.isin(found.exact[rows], disputed).sum()),
        "examples": examples(rows[differs], twins[differs]),
    }
    return table, conflicts


def _twins(groups: Ints, among: Ints, rows: Ints) -> Ints:
    """For each of `rows`, the first row `among` those that is earlier and in its group, or -1."""
    first = np.full(len(groups), len(groups))
    np.minimum.at(first, groups[among], among)
    return np.where(first[groups[rows]] < rows, first[groups[rows]], -1)


def _warnings(
    splits: dict[str, dict[str, Any]], duplicates: list[dict[str, Any]], conflicts: dict[str, Any]
) -> Iterator[str]:
    for name, split in splits.items():
        whole = "The corpus" if name == "all" else f"The {name} split"
        if few := [f"{c} ({count})" for c, count in split["classes"].items() if count < FEW_ROWS]:
            yield f"{whole} has under {FEW_ROWS} rows of the class {', '.join(few)}."
        for key, what in (("empty", "rows of empty code"), ("repeated_ids", "repeated ids")):
            if split[key]:
                yield f"{whole} has {split[key]:,} {what}."
    for pair in duplicates:
        if pair["split"] != pair["of"] and pair["examples"]:
            yield (
                f"{pair['exact'] + pair['near']:,} of {splits[pair['split']]['rows']:,} "
                f"{pair['split']} rows repeat a {pair['of']} row, exactly or nearly, which "
                f"flatters their score. See {' and '.join(pair['examples'][0])}."
            )
    if conflicts["rows"]:
        yield (
            f"{conflicts['rows']:,} rows have the same code as a row with another label. "
            f"See {' and '.join(conflicts['examples'][0])}."
        )
