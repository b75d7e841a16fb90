"""A corpus as its files give it, before any rows are held out."""

import hashlib
import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from codeprint.config import Data
from codeprint.corpus.alignment import LABEL_MAP
from codeprint.corpus.labels import MISSING, distinct, meaning
from codeprint.corpus.readers import demo, hub
from codeprint.corpus.readers.delimited import refuse_special_file
from codeprint.corpus.readers.folders import Part, parts_at, parts_of_corpus, split_places
from codeprint.corpus.readers.tables import find_column
from codeprint.corpus.splits import Rows, Split, open_splits, own_names
from codeprint.errors import UserError
from codeprint.storage import Address, Location, cache_root

SPLITS = ("all", "train", "validation", "test", "submission")


@dataclass(frozen=True)
class RawCorpus:
    name: str
    splits: dict[str, Split]  # Some of train, validation, test and submission, or else "all".
    label_map: dict[str, str]
    map_file: Location  # Where a label map is, or would be, read from.
    has_own_names: bool  # Whether the first file names its label ids itself.

    @property
    def first_split(self) -> Split:
        """The split that training rows come from."""
        return next(iter(self.splits.values()))

    @property
    def label_values(self) -> list[str]:
        labels = [split.labels for split in self.splits.values() if split.labels is not None]
        return distinct(pa.chunked_array(labels, pa.string()))


def open_raw(source: Address, data: Data = Data()) -> RawCorpus:
    place = locate(source)
    parts = parts_of_corpus(place, data)
    if "test" in parts and not _has_labels(parts["test"], data):
        parts["submission"] = parts.pop("test")
    if "sample" in parts:
        parts.setdefault("test", parts["sample"])
    parts = {name: parts[name] for name in SPLITS if name in parts}
    first_part = next(iter(parts.values()))[0]
    has_own_names = bool(own_names(first_part, data))
    splits, label_map = open_splits(parts, data, label_map_at(place, has_own_names=has_own_names))
    if place.is_folder():
        splits = {name: replace(split, folder=place) for name, split in splits.items()}
    name = hub.name_of(str(source)) or place.name.partition(".")[0]
    return RawCorpus(name, splits, label_map, _map_file(place), has_own_names)


def locate(source: Address) -> Location:
    if source == "demo":
        return _demo_file()
    place = hub.download(str(source)) if hub.name_of(str(source)) else Location.of(source)
    if not place.exists():
        raise UserError(f"There is no file or folder at {source}.")
    refuse_special_file(place)
    return place


def label_map_at(place: Location, *, has_own_names: bool) -> dict[str, str]:
    """The label map in a folder or beside a file. SemEval's is the default in SemEval's folders."""
    file = _map_file(place)
    if not file.exists():
        return {} if has_own_names else hub.label_map(file.parent.name)
    refuse_special_file(file)
    try:
        return {str(key): str(name) for key, name in file.read_json().items()}
    except (ValueError, AttributeError, OSError) as error:
        raise UserError(f'{file} must be a JSON object such as {{"0": "human"}}.') from error


def names_in_corpus_around(place: Location, data: Data) -> dict[str, str]:
    """If `place` is in a split of a corpus, the names of that corpus's label ids."""
    for folder in (place.parent.parent, place.parent):
        try:
            splits = split_places(folder, data)
        except OSError:  # A folder that the user didn't name may be closed to them.
            continue
        if any(place in places or place.parent in places for places in splits.values()):
            first_part = parts_at(splits["train"][0], data.code_column, data)[0]
            names = own_names(first_part, data)
            return label_map_at(folder, has_own_names=bool(names)) or names
    return {}


def _map_file(place: Location) -> Location:
    return (place if place.is_folder() else place.parent) / LABEL_MAP


def _has_labels(parts: list[Part], data: Data) -> bool:
    """A test split to submit may keep the column, and leave it empty or, on the hub, at -1."""
    if not any(find_column(part.schema, data.label_column) for part in parts):
        return False
    seen = Rows(tuple(parts)).column(data.label_column).fill_null("").unique().to_pylist()
    return any(label not in MISSING and meaning(label) != "-1" for label in seen)


def _demo_file() -> Location:
    sources = demo.MACHINE_ROWS.read_bytes() + Path(demo.__file__).read_bytes()
    key = hashlib.sha256(sources + sys.version.encode()).hexdigest()[:12]
    file = cache_root() / f"demo.{key}.jsonl"
    if not file.exists():
        file.write_text("".join(json.dumps(row) + "\n" for row in demo.demo_rows()))
    return file
