"""What a folder holds: splits, shards, a subfolder for each class, or a repository."""

import logging
import re
from itertools import pairwise

from codeprint.config import Data
from codeprint.corpus.readers.tables import FORMATS, Table, format_of
from codeprint.corpus.readers.trees import Tree, is_source, listing
from codeprint.errors import UserError
from codeprint.storage import Location

log = logging.getLogger(__name__)
Part = Table | Tree
# The whole name of a split's file or folder, without its suffix. The longer forms are SemEval's,
# and the numbers are a shard's.
SPLIT_NAME = re.compile(
    r"(?:task_[abc]_)?(?:(?P<train>train(?:ing)?(?:_set)?)"
    r"|(?P<validation>validation(?:_set)?|valid|val|dev)"
    r"|(?P<sample>test_(?:set_)?sample)|(?P<test>test(?:_set)?))"
    r"(?:[-_]\d+(?:-of-\d+(?:-[0-9a-f]+)?)?)?",
    re.IGNORECASE,
)


def split_places(folder: Location) -> dict[str, list[Location]]:
    """The files or folders of each split. Without a training split, there are none."""
    for place in (folder, folder / "data"):  # The hub keeps its files in `data`.
        found: dict[str, list[Location]] = {}
        for child in _visible(place):
            match = SPLIT_NAME.fullmatch(child.name.partition(".")[0])
            if match and (format_of(child) or child.is_folder()):
                found.setdefault(str(match.lastgroup), []).append(child)
        if "train" in found:
            return found
    return {}


def places_of_corpus(place: Location) -> dict[str, list[Location]]:
    """By split, or else under "all"."""
    splits = split_places(place)
    for child in _visible(splits["train"][0].parent) if splits else []:
        if format_of(child) and not any(child in places for places in splits.values()):
            log.warning(f"Passed over {child}: its name is not train, validation or test.")
    return splits or {"all": [place]}


def parts_in(places: list[Location], key: str, data: Data) -> list[Part]:
    """The tables or trees of one split. `key` is a column that a table should have."""
    parts = [part for place in places for part in _parts_at(place, key, data)]
    for earlier, later in pairwise(part.place for part in parts):
        if format_of(earlier) != format_of(later) or later.path.startswith(f"{earlier.path}."):
            raise UserError(f"{earlier} and {later} may hold the same rows. Keep one format.")
    return parts


def repository_at(place: Location, data: Data) -> Tree | None:
    """`place` as source files to score, unless it is a table, shards or a corpus."""
    if not (place.is_folder() or is_source(place)):
        return None
    tree = Tree.of_repository(place, data)
    splits = [one for places in split_places(place).values() for one in places]
    # A corpus has source files only in the folders of its splits' classes.
    classes = tuple(f"{one.path}/" for split in splits for one in _visible(split))
    if all(file.path.startswith(classes) for file in tree.files) and (splits or _shards(place)):
        return None
    if not tree.paths:
        raise UserError("\n".join([f"{place} has no source file to score.", *tree.omissions()]))
    for line in tree.omissions():
        log.warning(line)
    return tree


def _parts_at(place: Location, key: str, data: Data) -> list[Part]:
    if not place.is_folder():
        return [Table.open(place, key)]
    tree, shards = Tree.of_classes(place, data), _shards(place)
    classes = {path.partition("/")[0] for path in tree.paths}
    if shards and len(classes) < 2:
        return [Table.open(file, key) for file in shards]
    if not classes:
        raise UserError(
            f"{place} holds no {FORMATS} file, and no subfolder of source files for each class."
        )
    for line in tree.omissions():
        log.warning(f"{place}: {line}")
    return [tree]


def _shards(folder: Location) -> list[Location]:
    shards = list(filter(format_of, _visible(folder))) or list(
        filter(format_of, _visible(folder / "data"))
    )
    named = (SPLIT_NAME.fullmatch(shard.name.partition(".")[0]) for shard in shards)
    if len({match.lastgroup for match in named if match}) > 1 and not split_places(folder):
        raise UserError(f"{folder} has several splits, but none named train. Name one file.")
    return shards


def _visible(folder: Location) -> list[Location]:
    names = [name for name, _ in listing(folder)] if folder.is_folder() else []
    return [folder / name for name in names if name[0] not in "._"]
