"""Turns a `--data` argument into a corpus: its splits and its classes."""

import hashlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from codeprint.config import Data
from codeprint.corpus import cuts, demo, hub
from codeprint.corpus.contradictions import check_labels
from codeprint.corpus.duplicates import find_duplicates
from codeprint.corpus.folders import parts_in, places_of_corpus, repository_at, split_places
from codeprint.corpus.groups import hold_out_groups
from codeprint.corpus.labels import MISSING, Labels, distinct
from codeprint.corpus.sampling import Ints
from codeprint.corpus.splits import Part, Rows, Split, open_split
from codeprint.corpus.tables import Table, find_column
from codeprint.errors import UserError
from codeprint.storage import Location, runs_root

Source = str | Path | Location
LABEL_MAP = "id_to_label.json"


@dataclass(frozen=True)
class Given:
    """The rows as they came, before any are held out."""

    name: str
    splits: dict[str, Split]  # Some of train, validation, test and submission, or else "all".
    label_map: dict[str, str]
    map_file: Location  # Where a label map is, or would be, read from.

    @property
    def label_values(self) -> list[str]:
        labels = [split.labels for split in self.splits.values() if split.labels is not None]
        return distinct(pa.chunked_array(labels, pa.string()))


@dataclass(frozen=True)
class Corpus:
    given: Given
    labels: Labels
    train: Split
    validation: Split
    test: Split | None  # Labelled, and used for nothing but the final score.
    submission: Split | None  # Unlabelled.
    held_out: tuple[str, ...] = ()  # The values of `data.group_column` that training lacks.

    @property
    def name(self) -> str:
        return self.given.name

    @property
    def fingerprint(self) -> str:
        """Of all that training can see."""
        parts = [self.train.digest, self.validation.digest, *self.labels.names]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]

    def classes(self, split: Split) -> Ints:
        return self.labels.classes_of(split.known_labels(), str(split.rows))


def open_corpus(source: Source, data: Data = Data()) -> Corpus:
    if data.held_out and not data.group_column:
        raise UserError("data.held_out names values of a column. Name it with data.group_column.")
    given = open_given(source, data)
    if errors := check_labels(given)[0]:  # Here, so that no stage can learn from them.
        raise UserError(" ".join(errors))
    first, test = next(iter(given.splits.values())), given.splits.get("test")
    labels = Labels.seen_in(first.known_labels(), given.label_map)
    if validation := given.splits.get("validation"):
        labels.classes_of(validation.known_labels(), str(validation.rows))
        train, pool = first, first.followed_by(validation)
        validates = np.arange(len(pool)) >= len(train)
    else:
        side = _sides(first, labels, data, 0 if test else data.test_share)
        train, validation = (
            first.subset(np.flatnonzero(side == one)) for one in (cuts.TRAIN, cuts.VALIDATION)
        )
        test = test or first.subset(np.flatnonzero(side == cuts.TEST)) or None
        pool = first.subset(np.flatnonzero(side != cuts.TEST))
        validates = side[side != cuts.TEST] == cuts.VALIDATION
    held_out: tuple[str, ...] = ()
    if data.group_column:
        train, validation, held_out = hold_out_groups(pool, validates, labels, data)
    if not validation:
        raise UserError(
            f"{first.rows} has too few rows in each class to hold any out. "
            "Rows that are near duplicates count as one."
        )
    return Corpus(given, labels, train, validation, test, given.splits.get("submission"), held_out)


def open_given(source: Source, data: Data = Data()) -> Given:
    place = locate(source)
    places = places_of_corpus(place)
    parts = {name: parts_in(found, data.code_column, data) for name, found in places.items()}
    if "test" in parts and not _has_labels(parts["test"], data):
        parts["submission"] = parts.pop("test")
    if "sample" in parts:
        parts.setdefault("test", parts["sample"])
    splits: dict[str, Split] = {
        name: open_split(parts[name], data, labelled=name != "submission")
        for name in ("all", "train", "validation", "test", "submission")
        if name in parts
    }
    file = (place if place.is_folder() else place.parent) / LABEL_MAP
    label_map = _label_map(file, next(iter(splits.values())).rows.parts[0], data)
    return Given(hub.name_of(str(source)) or place.name.partition(".")[0], splits, label_map, file)


def open_input(source: Source, data: Data = Data(), *, labelled: bool) -> Split:
    """The rows to predict or to score against: a file, shards, source files, or else a corpus's
    test split."""
    place = locate(source)
    if not labelled and (tree := repository_at(place, data)):
        return open_split([tree], data)
    if source != "demo" and not split_places(place):
        return open_split(parts_in([place], data.code_column, data), data, labelled=labelled)
    corpus = open_corpus(source, data)
    if corpus.test and corpus.submission and not labelled:
        raise UserError(
            f"{source} has both {corpus.test.rows} and {corpus.submission.rows}. "
            "Name the one to predict."
        )
    split = corpus.test or corpus.submission
    if split is None:
        raise UserError(f"{source} has no test split. Name one of its files.")
    return split


def locate(source: Source) -> Location:
    if source == "demo":
        return _demo_file()
    place = hub.download(str(source)) if hub.name_of(str(source)) else Location.of(source)
    if not place.exists():
        raise UserError(f"There is no file or folder at {source}.")
    return place


def _sides(split: Split, labels: Labels, data: Data, test_share: float) -> Ints:
    classes, groups = labels.classes_of(split.labels, ""), find_duplicates([split]).near
    return cuts.sides(classes, groups, data.validation_share, test_share, data.seed)


def _has_labels(parts: list[Part], data: Data) -> bool:
    """A test split to submit may keep the column, and leave it empty or, on the hub, at -1."""
    column = find_column(parts[0].schema, data.label_column)
    if column is None:
        return False
    seen = Rows(tuple(parts)).column(column).unique().to_pylist()
    return not set(seen) <= {None, "-1", *MISSING}


def _label_map(file: Location, first: Part, data: Data) -> dict[str, str]:
    if not file.exists():
        own = first.class_names(data.label_column) if isinstance(first, Table) else {}
        return own or hub.label_map(file.parent.name)
    try:
        return {str(key): str(name) for key, name in file.read_json().items()}
    except (ValueError, AttributeError) as error:
        raise UserError(f'{file} must be a JSON object such as {{"0": "human"}}.') from error


def _demo_file() -> Location:
    makings = demo.MACHINE_ROWS.read_bytes() + Path(demo.__file__).read_bytes()
    key = hashlib.sha256(makings + sys.version.encode()).hexdigest()[:12]
    file = runs_root() / "cache" / f"demo.{key}.jsonl"
    if not file.exists():
        file.write_text("".join(json.dumps(row) + "\n" for row in demo.demo_rows()))
    return file
