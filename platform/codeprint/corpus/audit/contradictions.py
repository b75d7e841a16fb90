"""Labels that contradict the `generator` column, which names each row's author."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from codeprint.arrays import Ints
from codeprint.corpus.labels import are_ids, distinct
from codeprint.corpus.raw import RawCorpus
from codeprint.corpus.readers.tables import find_column
from codeprint.corpus.splits import Split

COLUMN = "generator"
HUMAN = "human"
TOLERANCE = 0.02  # Of a class's rows. Any large corpus has a few wrong labels.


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
    values, errors = raw.label_values, []
    if len(values) == 1:
        errors.append(f"Training needs two classes or more, but every row is {values[0]!r}.")
    labelled = [split for split in raw.splits.values() if split.labels is not None]
    found = [(split, contradictions(split, raw.label_map)) for split in labelled]
    failed = [(split, fatal) for split, own in found if (fatal := [c for c in own if c.fatal])]
    for split, fatal in failed:
        fix = _advice(raw, fatal, values, everywhere=len(failed) == len(labelled))
        errors.append(f"{_describe(split, fatal)} {fix}")
    return errors, [_describe(split, [one]) for split, own in found for one in own if not one.fatal]


def names_of(labels: list[str], label_map: Mapping[str, str]) -> dict[str, str]:
    """Each label's name. Ids without a map are read as SemEval's, where 0 is always human."""
    if not are_ids(labels):
        return {label: label for label in labels}
    named = label_map or ({"0": HUMAN} if "0" in labels else {})
    return {label: label for label in labels} | dict(named)


def contradictions(split: Split, label_map: Mapping[str, str]) -> list[Contradiction]:
    column = find_column(split.schema, COLUMN)
    if column is None or split.labels is None:
        return []
    names = names_of(distinct(split.labels), label_map)
    has = {label: _mask(pc.equal(split.labels, label)) for label in names}
    authors = pc.utf8_lower(pc.utf8_trim_whitespace(split.rows.column(column).fill_null("")))
    by_human = _mask(pc.equal(authors, HUMAN))
    by_model = ~_mask(pc.match_substring_regex(authors, f"^$|{HUMAN}"))
    human = next((label for label, name in names.items() if name.lower() == HUMAN), None)
    found = []

    # A column that never says "human" has its own word for people, which might be any value.
    if human is not None and by_human.any():
        for label, own in has.items():
            wrong = own & (by_model if label == human else by_human)
            if wrong.any():
                fatal = bool(wrong.sum() > TOLERANCE * own.sum())
                said, expected = ("a model", None) if label == human else (HUMAN, human)
                rows = np.flatnonzero(wrong)
                found.append(Contradiction(label, names[label], said, expected, rows, fatal))

    # Families: most of a class names another family, whose own class mostly doesn't.
    families = [label for label, name in names.items() if label != human and not are_ids([name])]
    naming = {label: _naming(authors, names[label]) for label in families}
    doubted = [one for one in families if (has[one] & naming[one]).sum() < has[one].sum() / 2]
    for label, other in permutations(doubted, 2):
        wrong = has[label] & naming[other] & ~naming[label]
        if wrong.sum() > has[label].sum() / 2:
            rows = np.flatnonzero(wrong)
            found.append(Contradiction(label, names[label], names[other], other, rows, True))
    return found


def _naming(authors: pa.Array, name: str) -> np.ndarray:
    encoded = authors.dictionary_encode()
    word = re.compile(rf"(?<![a-z]){re.escape(name.lower())}(?![a-z])")
    says = np.array([bool(word.search(author)) for author in encoded.dictionary.to_pylist()])
    return says[encoded.indices.to_numpy()]


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def _describe(split: Split, found: list[Contradiction]) -> str:
    clauses = [
        f"{len(one.rows):,} rows have the label {one.label}"
        + (f" ({one.name})" if one.name != one.label else "")
        + f" but their {COLUMN} is {one.authors}, from row {one.rows[0] + 1}"
        for one in found
    ]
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
    if not (everywhere and are_ids(values)):
        return swap
    names = names_of(values, raw.label_map)
    if not raw.label_map and len(names) == 2:
        names = {label: "machine" if name == label else name for label, name in names.items()}
    names[first], names[second] = names[second], names[first]
    return f"{swap} Or, to keep them as they are, write {json.dumps(names)} to {raw.map_file}."
