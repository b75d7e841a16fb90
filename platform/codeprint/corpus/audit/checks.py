"""What in a corpus would waste a training run. Errors stop one, and warnings don't."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from codeprint.arrays import Ints
from codeprint.corpus.audit.contradictions import check_labels, labels_are_row_ids, names_of
from codeprint.corpus.audit.duplicates import Duplicates, find_duplicates
from codeprint.corpus.labels import listed
from codeprint.corpus.raw import RawCorpus
from codeprint.corpus.splits import Split

FEW_ROWS = 10
EXAMPLES = 3


@dataclass(frozen=True)
class Audit:
    splits: dict[str, dict[str, Any]]
    duplicates: list[dict[str, Any]]
    conflicting_labels: dict[str, Any]
    tokens: dict[str, dict[str, float]]  # By member.
    errors: list[str]
    warnings: list[str]


def audit_rows(raw: RawCorpus) -> Audit:
    """The whole audit except the token lengths, which depend on a recipe."""
    # A column of row ids would fill the report with a class for every row.
    values = [] if labels_are_row_ids(raw) else raw.label_values
    names = names_of(values, raw.label_map) if raw.label_map else {}
    splits = {name: _describe(split, values, names) for name, split in raw.splits.items()}
    found = find_duplicates(list(raw.splits.values()))
    duplicates = _duplicate_counts(raw, found)
    conflicts = _conflicting_labels(raw, found)
    errors, label_warnings = check_labels(raw)
    warnings = [*_warnings(splits, duplicates, conflicts), *label_warnings]
    return Audit(splits, duplicates, conflicts, {}, errors, warnings)


def _describe(split: Split, values: list[str], names: dict[str, str]) -> dict[str, Any]:
    classes = {}
    if split.labels is not None:
        counts = Counter(split.labels.to_pylist())
        classes = {value: counts[value] for value in values}
    median, high, longest = np.percentile(split.lengths, [50, 99, 100]).astype(int).tolist()
    return {
        "rows": len(split),
        "classes": {names.get(value, value): count for value, count in classes.items()},
        "empty": int((split.lengths == 0).sum()),
        "repeated_ids": len(split) - len(split.ids.unique()),
        "characters": {"median": median, "p99": high, "max": longest},
    }


def _duplicate_counts(raw: RawCorpus, found: Duplicates) -> list[dict[str, Any]]:
    """For each pair of splits, how many rows of the later one repeat a row of the earlier."""
    spans = _spans(raw)
    table = []
    for earlier, later in combinations_with_replacement(spans, 2):
        rows = spans[later]
        exact = _originals(found.exact, spans[earlier], rows)
        near = _originals(found.near, spans[earlier], rows)
        originals = np.where(exact >= 0, exact, near)
        table.append(
            {
                "split": later,
                "of": earlier,
                "exact": int((exact >= 0).sum()),
                "near": int(((near >= 0) & (exact < 0)).sum()),
                "examples": _examples(spans, originals[near >= 0], rows[near >= 0]),
            }
        )
    return table


def _conflicting_labels(raw: RawCorpus, found: Duplicates) -> dict[str, Any]:
    """The rows whose code also occurs under another label."""
    labels = [
        pa.nulls(len(split), pa.string()) if split.labels is None else split.labels
        for split in raw.splits.values()
    ]
    classes = pa.concat_arrays(labels).dictionary_encode().indices.fill_null(-1).to_numpy()
    rows = np.flatnonzero(classes >= 0)
    originals = _originals(found.exact, rows, rows)
    differs = (originals >= 0) & (classes[originals] != classes[rows])
    disputed = np.unique(found.exact[rows[differs]])
    return {
        "texts": len(disputed),
        "rows": int(np.isin(found.exact[rows], disputed).sum()),
        "examples": _examples(_spans(raw), originals[differs], rows[differs]),
    }


def _spans(raw: RawCorpus) -> dict[str, Ints]:
    """The positions of each split's rows among those of all the splits."""
    edges = pairwise([0, *accumulate(map(len, raw.splits.values()))])
    return {name: np.arange(*edge) for name, edge in zip(raw.splits, edges, strict=True)}


def _originals(groups: Ints, among: Ints, rows: Ints) -> Ints:
    """For each of `rows`, the first earlier row of `among` that is in its group, or -1."""
    first = np.full(len(groups), len(groups))
    np.minimum.at(first, groups[among], among)
    return np.where(first[groups[rows]] < rows, first[groups[rows]], -1)


def _examples(spans: dict[str, Ints], originals: Ints, copies: Ints) -> list[list[str]]:
    def where(row: int) -> str:
        name = next(name for name, span in spans.items() if row <= span[-1])
        return f"{name} row {row - spans[name][0] + 1}".removeprefix("all ")

    pairs = zip(originals[:EXAMPLES], copies[:EXAMPLES], strict=True)
    return [[where(original), where(copy)] for original, copy in pairs]


def _warnings(
    splits: dict[str, dict[str, Any]], duplicates: list[dict[str, Any]], conflicts: dict[str, Any]
) -> Iterator[str]:
    for name, split in splits.items():
        whole = "The corpus" if name == "all" else f"The {name} split"
        if few := [f"{c} ({count})" for c, count in split["classes"].items() if count < FEW_ROWS]:
            yield f"{whole} has under {FEW_ROWS} rows of the class {listed(few)}."
        for key, what in (("empty", "rows of empty code"), ("repeated_ids", "repeated ids")):
            if split[key]:
                yield f"{whole} has {split[key]:,} {what}."
    for pair in duplicates:
        if pair["split"] != pair["of"] and pair["examples"]:
            is_left_out = (pair["split"], pair["of"]) == ("validation", "train")
            effect = "so they are left out" if is_left_out else "which flatters their score"
            yield (
                f"{pair['exact'] + pair['near']:,} of {splits[pair['split']]['rows']:,} "
                f"{pair['split']} rows repeat a {pair['of']} row, exactly or nearly, "
                f"{effect}. See {' and '.join(pair['examples'][0])}."
            )
    if conflicts["rows"]:
        yield (
            f"{conflicts['rows']:,} rows have the same code as a row with another label. "
            f"See {' and '.join(conflicts['examples'][0])}."
        )
