"""A corpus as its files give it, before any rows are held out."""

import hashlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from codeprint.config import Data
from codeprint.corpus.labels import MISSING, distinct
from codeprint.corpus.readers import demo, hub
from codeprint.corpus.readers.folders import Part, parts_in, places_of_corpus
from codeprint.corpus.readers.tables import Table, find_column
from codeprint.corpus.splits import Rows, Split, open_split
from codeprint.errors import UserError
from codeprint.storage import Address, Location, cache_root

LABEL_MAP = "id_to_label.json"


@dataclass(frozen=True)
class RawCorpus:
    name: str
    splits: dict[str, Split]  # Some of train, validation, test and submission, or else "all".
    label_map: dict[str, str]
    map_file: Location  # Where a label map is, or would be, read from.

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
    return RawCorpus(
        hub.name_of(str(source)) or place.name.partition(".")[0], splits, label_map, file
    )


def locate(source: Address) -> Location:
    if source == "demo":
        return _demo_file()
    place = hub.download(str(source)) if hub.name_of(str(source)) else Location.of(source)
    if not place.exists():
        raise UserError(f"There is no file or folder at {source}.")
    return place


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
    sources = demo.MACHINE_ROWS.read_bytes() + Path(demo.__file__).read_bytes()
    key = hashlib.sha256(sources + sys.version.encode()).hexdigest()[:12]
    file = cache_root() / f"demo.{key}.jsonl"
    if not file.exists():
        file.write_text("".join(json.dumps(row) + "\n" for row in demo.demo_rows()))
    return file
