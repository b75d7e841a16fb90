"""Turns a `--data` argument into a corpus: its splits and its classes."""

import hashlib
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from codeprint.config import Data
from codeprint.corpus import demo, semeval
from codeprint.corpus.groups import hold_out_groups
from codeprint.corpus.labels import Labels
from codeprint.corpus.sampling import Ints, stratified
from codeprint.corpus.splits import Split, find_column, open_split
from codeprint.corpus.tables import FORMATS, format_of, schema_of
from codeprint.errors import UserError
from codeprint.storage import Location, runs_root

# The whole name of a split's file or folder, without its suffix. The longer forms are SemEval's.
SPLIT_NAME = re.compile(
    r"(?:task_[abc]_)?(?:(?P<train>train|training_set)|(?P<validation>validation(?:_set)?)"
    r"|(?P<sample>test_(?:set_)?sample)|(?P<test>test))(?:[-_]\d+(?:-of-\d+)?)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Corpus:
    name: str
    labels: Labels
    train: Split
    validation: Split
    test: Split | None  # Labelled, and used for nothing but the final score.
    submission: Split | None  # Unlabelled.
    held_out: tuple[str, ...] = ()  # The values of `data.group_column` that training lacks.

    @property
    def fingerprint(self) -> str:
        """Of all that training can see."""
        parts = [self.train.digest, self.validation.digest, *self.labels.names]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]

    def classes(self, split: Split) -> Ints:
        return self.labels.classes_of(split.known_labels(), str(split.rows))


def open_corpus(source: str, data: Data) -> Corpus:
    place = _locate(source)
    if data.held_out and not data.group_column:
        raise UserError("data.held_out names values of a column. Name it with data.group_column.")
    if place.is_folder():
        train, validation, test, submission = _folder_splits(place, data)
        pool = train.followed_by(validation)
        validates = np.arange(len(pool)) >= len(train)
    else:
        pool, validates, test = _cut(open_split([place], data), data)
        train, validation = (pool.subset(np.flatnonzero(side)) for side in (~validates, validates))
        submission = None
    labels = Labels.seen_in(train.known_labels(), _label_map(place))
    labels.classes_of(validation.known_labels(), str(validation.rows))
    held_out: tuple[str, ...] = ()
    if data.group_column:
        train, validation, held_out = hold_out_groups(pool, validates, labels, data)
    name = "demo" if source == "demo" else place.name.partition(".")[0]
    return Corpus(name, labels, train, validation, test, submission, held_out)


def open_input(source: str, data: Data, *, labelled: bool) -> Split:
    """The rows to predict or to score against: a file, shards, or else a corpus's test split."""
    place = _locate(source)
    if source != "demo" and not (place.is_folder() and "train" in _split_files(place)):
        return open_split(_tables_in(place), data, labelled=labelled)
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


def _locate(source: str) -> Location:
    if source == "demo":
        return _demo_file()
    place = semeval.download(source) if source.startswith("semeval:") else Location.of(source)
    if not place.exists():
        raise UserError(f"There is no file or folder at {source}.")
    return place


def _demo_file() -> Location:
    makings = demo.MACHINE_ROWS.read_bytes() + Path(demo.__file__).read_bytes()
    key = hashlib.sha256(makings + sys.version.encode()).hexdigest()[:12]
    file = runs_root() / "cache" / f"demo-{key}.jsonl"
    if not file.exists():
        file.write_text("".join(json.dumps(row) + "\n" for row in demo.demo_rows()))
    return file


def _tables_in(place: Location) -> list[Location]:
    if not place.is_folder():
        return [place]
    files = [file for file in place.children() if format_of(file) and file.name[0] not in "._"]
    if not files:
        raise UserError(f"{place} holds no .{', .'.join(FORMATS)} file.")
    if len({format_of(file) for file in files}) > 1:
        raise UserError(f"{place} mixes file formats, so it may hold the same rows twice.")
    return files


def _split_files(folder: Location) -> dict[str, list[Location]]:
    found: dict[str, list[Location]] = {}
    for child in folder.children():
        match = SPLIT_NAME.fullmatch(child.name.partition(".")[0])
        if match and (format_of(child) or child.is_folder()):
            found.setdefault(str(match.lastgroup), []).extend(_tables_in(child))
    for split, files in found.items():
        if len({format_of(file) for file in files}) > 1:
            raise UserError(f"{folder} holds its {split} split in two formats. Keep one.")
    return found


def _folder_splits(folder: Location, data: Data) -> tuple[Split, Split, Split | None, Split | None]:
    files = _split_files(folder)
    for needed in ("train", "validation"):
        if needed not in files:
            raise UserError(
                f"{folder} has no {needed} file (.{', .'.join(FORMATS)}). "
                "To split one file automatically, pass that file."
            )
    if "test" in files and not find_column(schema_of(files["test"][0]), data.label_column):
        files["submission"] = files.pop("test")
    if "sample" in files:
        files.setdefault("test", files["sample"])
    test, submission = (
        open_split(files[name], data) if name in files else None for name in ("test", "submission")
    )
    return open_split(files["train"], data), open_split(files["validation"], data), test, submission


def _cut(whole: Split, data: Data) -> tuple[Split, NDArray[np.bool_], Split | None]:
    """A seeded, stratified split: the rows outside the test split, which of them validate, and
    the test split. Every class keeps a training row."""
    classes = Labels.seen_in(whole.known_labels(), {}).classes_of(whole.labels, str(whole.rows))

    def held_out(share: float) -> Ints:
        return stratified(classes, data.seed, lambda size: min(round(size * share), size - 1))

    # With one seed, the smaller draw lies within the larger.
    both, test = held_out(data.validation_share + data.test_share), held_out(data.test_share)
    rest = np.setdiff1d(np.arange(len(whole)), test)
    if len(both) == len(test):
        raise UserError(f"{whole.rows} has too few rows in each class to hold any out.")
    return whole.subset(rest), np.isin(rest, both), whole.subset(test) if len(test) else None


def _label_map(place: Location) -> dict[str, str]:
    file = place / "id_to_label.json"
    if not (place.is_folder() and file.exists()):
        return semeval.label_map(place.name)
    try:
        return {str(key): str(name) for key, name in file.read_json().items()}
    except (ValueError, AttributeError) as error:
        raise UserError(f'{file} must be a JSON object such as {{"0": "human"}}.') from error
