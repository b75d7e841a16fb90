"""Brings the labels of several files into one form, so that equal labels mean the same class.

Files may number their classes differently, write names where others write ids, or spell a label
in their own way, as with `True` and `true`. The first file sets the form. Its labels change only
if a label map numbers its classes differently.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from codeprint.corpus.labels import is_boolean, is_number, listed, meaning
from codeprint.errors import UserError

LABEL_MAP = "id_to_label.json"


@dataclass(frozen=True)
class FileLabels:
    file: str
    labels: pa.Array
    names: Mapping[str, str] = field(default_factory=dict)  # The file's own names for its ids.

    @cached_property
    def values(self) -> list[str]:
        return self.labels.unique().to_pylist()

    @cached_property
    def kind(self) -> Literal["ids", "booleans", "names", "mixed"]:
        if all(map(is_number, self.values)):
            return "ids"
        if all(map(is_boolean, self.values)):
            return "booleans"
        is_mixed = any(is_number(value) or is_boolean(value) for value in self.values)
        return "mixed" if is_mixed else "names"

    @cached_property
    def has_named_ids(self) -> bool:
        return self.kind == "ids" and any(id != meaning(name) for id, name in self.names.items())

    @property
    def has_bare_ids(self) -> bool:
        return self.kind == "ids" and not self.has_named_ids

    def translated(self, changes: Mapping[str, str]) -> "FileLabels":
        values = [changes.get(value, value) for value in self.values]
        if values == self.values:
            return self
        positions = pc.index_in(self.labels, pa.array(self.values))
        return FileLabels(self.file, pa.array(values).take(positions))


def align(
    files: Sequence[FileLabels], label_map: Mapping[str, str]
) -> tuple[list[pa.Array], dict[str, str]]:
    """Each file's labels in the common form, and the names of the ids among them.

    A file's own names say what its ids mean. `label_map` says it for the other files, and sets the
    numbering. It may also rename the first file's classes.
    """
    if not files:
        return [], dict(label_map)
    names = {meaning(id): name for id, name in label_map.items() if is_number(id)}
    has_map = bool(names)
    if not has_map:
        names = next((dict(file.names) for file in files if file.has_named_ids), {})

    new_names: dict[str, str] = {}
    if files[0].kind == "ids":
        numbering = _Numbering(names, files)
        translated = [numbering.to_ids(file) for file in files]
        new_names = numbering.new_names
    else:
        translated = [_to_names(file, names, files[0]) for file in files]
    _check_numberings(files, names, has_map=has_map)
    _check_kinds(translated)

    spellings: dict[str, str] = {}
    aligned = []
    for file in translated:
        changes = {value: spellings.setdefault(meaning(value), value) for value in file.values}
        aligned.append(file.translated(changes).labels)
    known = dict(label_map or files[0].names)
    if known and files[0].kind == "ids":
        known = {spellings.get(meaning(id), id): name for id, name in (known | new_names).items()}
    return aligned, known


def reorders(names: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """Whether the two label maps give some class different ids."""
    other_ids = {meaning(name): meaning(id) for id, name in other.items()}
    return any(
        other_ids.get(meaning(name), id) != id and other.get(id) != name
        for id, name in names.items()
    )


class _Numbering:
    """The id of each class name. A name that it lacks gets an unused id."""

    def __init__(self, names: Mapping[str, str], files: Sequence[FileLabels]) -> None:
        self.names = dict(names)
        self.new_names: dict[str, str] = {}
        self.ids = {meaning(name): id for id, name in names.items()}
        if files[0].has_named_ids and not reorders(files[0].names, names):
            self.ids |= {meaning(name): id for id, name in files[0].names.items()}
        bare_ids = {meaning(value) for file in files if file.has_bare_ids for value in file.values}
        self.used = {*names, *self.ids.values(), *bare_ids}
        self.highest = max(map(int, self.used), default=0)

    def to_ids(self, file: FileLabels) -> FileLabels:
        if file.has_named_ids:
            return self._renumbered(file)
        has_no_ids = not any(map(is_number, file.values))
        if has_no_ids and any(meaning(name) in self.ids for name in file.values):
            return file.translated({name: self._id_of(name) for name in file.values})
        return file

    def _renumbered(self, file: FileLabels) -> FileLabels:
        named = {id: file.names[meaning(id)] for id in file.values if meaning(id) in file.names}
        translated = file.translated({id: self._id_of(name, id) for id, name in named.items()})
        if translated is not file and len(named) < len(file.values):
            nameless = next(id for id in file.values if id not in named)
            raise UserError(
                f"{file.file} numbers its classes differently from the other files, and has no "
                f"name for its label {nameless}. Correct those rows."
            )
        return translated

    def _id_of(self, name: str, own_id: str | None = None) -> str:
        if own_id and self.names.get(own_id) == name:
            return own_id
        if meaning(name) not in self.ids:
            id = own_id if own_id and own_id not in self.used else str(self.highest + 1)
            self.used.add(id)
            self.highest = max(self.highest, int(id))
            self.ids[meaning(name)] = id
            self.new_names[id] = name
        return self.ids[meaning(name)]


def _to_names(file: FileLabels, names: Mapping[str, str], first: FileLabels) -> FileLabels:
    if file.has_named_ids:
        names = file.names
    elif not file.has_bare_ids or set(file.values) & set(first.values):
        return file
    return file.translated({id: names.get(meaning(id), id) for id in file.values})


def _check_numberings(
    files: Sequence[FileLabels], names: Mapping[str, str], *, has_map: bool
) -> None:
    """Refuse files whose ids could be read in two ways."""
    named = [file for file in files if file.has_named_ids]
    bare = [file for file in files if file.has_bare_ids]
    if has_map:
        # No file needs such a map, so it may be meant to correct their names, or may be stale.
        if files[0].has_named_ids and not bare and all(reorders(f.names, names) for f in named):
            raise UserError(
                f"{named[0].file} names its classes {_shown(named[0].names)}, but {LABEL_MAP} says "
                f"{_shown(names)}. Delete the map if the file is right, or else correct the file."
            )
        return
    for file in named if bare else []:
        if any(meaning(names.get(id, name)) != meaning(name) for id, name in file.names.items()):
            raise UserError(
                f"{named[0].file} and {file.file} number their classes differently, so the ids in "
                f"{bare[0].file} are ambiguous. Write class names there, or name its ids in "
                f"{LABEL_MAP}."
            )


def _check_kinds(files: Sequence[FileLabels]) -> None:
    """Refuse ids in one file beside names in another, unless each file is a class of its own."""
    reference = next((file for file in files if len(file.values) > 1), None)
    if reference is None or any(file.kind == "mixed" for file in files):
        return
    for file in files:
        if file.kind != reference.kind:
            raise UserError(
                f"{file.file} has labels such as {file.values[0]!r}, and {reference.file} such as "
                f"{reference.values[0]!r}. Both must use ids, or both names, unless {LABEL_MAP} "
                "names the ids."
            )


def _shown(names: Mapping[str, str]) -> str:
    return listed([f"{id}={name!r}" for id, name in names.items()], 5)
