"""Labels that can't be right: one class, a class for each row, or a contradicted author.

A `generator` column names each row's author.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from codeprint.arrays import Ints
from codeprint.corpus.labels import are_ids, distinct, listed, takes_names_from
from codeprint.corpus.raw import RawCorpus
from codeprint.corpus.readers.tables import find_column
from codeprint.corpus.sampling import by_class
from codeprint.corpus.splits import Split

COLUMN = "generator"
HUMAN = "human"
TOLERANCE = 0.02  # Of a class's rows. Any large corpus has a few wrong labels.
FEW_CLASSES = 10
DESCRIBED = 12  # The most contradictions in one message.


@dataclass(frozen=True)
class Contradiction:
    label: str
    name: str  # What the map calls the label.
    authors: str  # What the generator column says.
    expected: str | None  # The label that the map gives to those authors, if it has just one.
    rows: Ints
    fatal: bool


def check_labels(raw: RawCorpus) -> tuple[list[str], list[str]]:
    """Errors and warnings."""
    if labels_are_row_ids(raw):
        split = raw.first_split
        return [
            f"The column {split.label_column!r} of {split.rows} has "
            f"{len(split.known_labels().unique()):,} different values in {len(split):,} rows. "
            "Is that the label? Name the column of classes with data.label_column=NAME."
        ], []
    values = raw.label_values
    errors = []
    if len(values) == 1:
        errors.append(f"Training needs two classes or more, but every row is {values[0]!r}.")
    labelled = [split for split in raw.splits.values() if split.labels is not None]
    errors += _unrelated_splits(labelled)
    found = [(split, contradictions(split, raw.label_map)) for split in labelled]
    failed = [(split, fatal) for split, own in found if (fatal := [c for c in own if c.fatal])]
    for split, fatal in failed:
        fix = _advice(raw, fatal, values, everywhere=len(failed) == len(labelled))
        errors.append(f"{_describe(split, fatal)} {fix}")
    return errors, [_describe(split, [one]) for split, own in found for one in own if not one.fatal]


def labels_are_row_ids(raw: RawCorpus) -> bool:
    """Whether the labels tell rows apart, and not classes: under two rows have each, on average."""
    split = raw.first_split
    if split.labels is None:
        return False
    classes = len(split.labels.unique())
    is_suspect = classes >= FEW_CLASSES or split.label_column == split.id_column
    return is_suspect and classes > len(split) / 2


def _unrelated_splits(splits: list[Split]) -> Iterator[str]:
    """A split may have a class that training lacks, but not a whole other set of classes."""
    values = [distinct(split.known_labels()) for split in splits]
    for split, own in zip(splits[1:], values[1:], strict=True):
        if len(own) > 1 and set(own).isdisjoint(values[0]):
            yield (
                f"{split.rows} shares no class with {splits[0].rows}: its labels are "
                f"{listed([repr(value) for value in own], 5)}. Name the classes alike in both."
            )


def names_of(labels: list[str], label_map: Mapping[str, str]) -> dict[str, str]:
    """Each label's name. Ids without a map are read as SemEval's, where 0 is always human."""
    if not takes_names_from(label_map, labels):
        return {label: label for label in labels}
    named = label_map or ({"0": HUMAN} if "0" in labels else {})
    return {label: label for label in labels} | dict(named)


def contradictions(split: Split, label_map: Mapping[str, str]) -> list[Contradiction]:
    column = find_column(split.schema, COLUMN)
    if column is None or split.labels is None:
        return []
    names = names_of(distinct(split.labels), label_map)
    classes = pc.index_in(split.labels, pa.array(list(names))).to_numpy()
    grouped = by_class(np.arange(len(split)), classes)
    rows_of = {label: grouped.get(i, np.empty(0, np.int64)) for i, label in enumerate(names)}
    authors = pc.utf8_lower(pc.utf8_trim_whitespace(split.rows.column(column).fill_null("")))
    human = next((label for label, name in names.items() if name.lower() == HUMAN), None)
    families = {
        label: name for label, name in names.items() if label != human and not are_ids([name])
    }
    found = [] if human is None else list(_wrongly_human(authors, rows_of, names, human))
    return found + list(_swapped_families(authors, rows_of, families))


def _wrongly_human(
    authors: pa.Array, rows_of: dict[str, Ints], names: dict[str, str], human: str
) -> Iterator[Contradiction]:
    """Models' rows under the human label, and people's rows under any other."""
    by_human = _mask(pc.equal(authors, HUMAN))
    by_model = ~_mask(pc.match_substring_regex(authors, f"^$|{HUMAN}"))
    if not by_human.any():  # The column has its own word for people, which might be any value.
        return
    for label, rows in rows_of.items():
        wrong = rows[by_model[rows] if label == human else by_human[rows]]
        if len(wrong):
            fatal = len(wrong) > TOLERANCE * len(rows)
            if label == human:
                yield Contradiction(label, names[label], "a model", None, wrong, fatal)
            else:
                yield Contradiction(label, names[label], HUMAN, human, wrong, fatal)


def _swapped_families(
    authors: pa.Array, rows_of: dict[str, Ints], families: dict[str, str]
) -> Iterator[Contradiction]:
    """Classes whose rows mostly name another family, while that family's rows mostly don't."""
    encoded = authors.dictionary_encode()
    author_of_row = encoded.indices.to_numpy()
    mentions = _mentions(encoded.dictionary.to_pylist(), families)

    def mentions_in(label: str) -> list[set[str]]:
        return [mentions[author] for author in author_of_row[rows_of[label]].tolist()]

    doubted = {}
    for label in families:
        mentioned = mentions_in(label)
        if sum(label in one for one in mentioned) < len(mentioned) / 2:
            doubted[label] = mentioned
    for label, mentioned in doubted.items():
        others = Counter(other for one in mentioned if label not in one for other in one)
        for other in sorted(others):
            if other in doubted and others[other] > len(mentioned) / 2:
                wrong = rows_of[label][[other in one and label not in one for one in mentioned]]
                yield Contradiction(label, families[label], families[other], other, wrong, True)


def _mentions(authors: list[str], families: dict[str, str]) -> list[set[str]]:
    """For each author, the labels of the families whose names it holds as whole words."""
    label_of = {name.lower(): label for label, name in families.items()}
    lengths = {len(name) for name in label_of}
    found = []
    for author in authors:
        starts = [match.start() for match in re.finditer("(?<![a-z])", author)]
        ends = {match.start() for match in re.finditer("(?![a-z])", author)}
        words = (author[i : i + size] for i in starts for size in lengths if i + size in ends)
        found.append({label_of[word] for word in words if word in label_of})
    return found


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def _describe(split: Split, found: list[Contradiction]) -> str:
    clauses = [
        f"{len(one.rows):,} rows have the label {one.label}"
        + (f" ({one.name})" if one.name != one.label else "")
        + f" but their {COLUMN} is {one.authors}, from row {one.rows[0] + 1}"
        for one in found[:DESCRIBED]
    ]
    if len(found) > DESCRIBED:
        clauses.append(f"likewise for {len(found) - DESCRIBED:,} more labels")
    return f"In {split.rows}, {'; and '.join(clauses)}."


def _advice(
    raw: RawCorpus, fatal: list[Contradiction], values: list[str], *, everywhere: bool
) -> str:
    """The advice. It blames the label map only if the fault is in every labelled split."""
    labels = {one.label for one in fatal}
    expected = {one.expected for one in fatal} - {None}
    if not (len(fatal) == len(labels) == 2 and expected <= labels):
        return f"The labels contradict their map. Correct those rows, or else {raw.map_file}."
    first, second = (one.label for one in fatal)
    swap = f"The labels contradict their map: swap {first} and {second} in that file."
    if not (everywhere and are_ids(values)) or raw.has_own_names:
        return swap
    names = names_of(values, raw.label_map)
    if not raw.label_map and len(names) == 2:
        names = {label: "machine" if name == label else name for label, name in names.items()}
    names[first], names[second] = names[second], names[first]
    return f"{swap} Or, to keep them as they are, write {json.dumps(names)} to {raw.map_file}."
