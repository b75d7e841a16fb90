"""What a folder holds: splits, shards, Hive partitions, class folders, or a repository."""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from urllib.parse import unquote

from codeprint.config import Data
from codeprint.corpus.labels import listed
from codeprint.corpus.readers.delimited import holds_json_rows
from codeprint.corpus.readers.split_names import (
    are_one_series,
    is_plain,
    is_shard,
    mixed_splits,
    split_of,
    splits_named,
)
from codeprint.corpus.readers.tables import FORMATS, Table, find_column, format_of
from codeprint.corpus.readers.trees import Tree, is_source, listing
from codeprint.errors import UserError
from codeprint.storage import Location

log = logging.getLogger(__name__)
Part = Table | Tree
Places = dict[str, list[Location]]  # The files or folders of each split.
PARTITION = re.compile(r"([^=]+)=(.*)")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
MOST_SCRIPTS = 5  # A folder with more source files beside its splits is a repository.


def split_places(folder: Location, data: Data) -> Places:
    """Without a training split, there are none."""
    for place in (folder, folder / "data"):  # The hub keeps its files in `data`.
        if found := _named_splits(place, data):
            return found
    found = {}
    for value, files in _split_partitions(_shards(folder, data.code_column), folder, data).items():
        if split := split_of(value):
            found.setdefault(split, []).extend(files)
    return found if "train" in found else {}


def parts_of_corpus(place: Location, data: Data) -> dict[str, list[Part]]:
    """By split, or else under "all"."""
    splits = split_places(place, data)
    if splits:
        _warn_of_unused(place, splits, data)
    return {
        name: _parts_in(
            places, place, data.code_column, data, for_training=name in ("all", "train")
        )
        for name, places in (splits or {"all": [place]}).items()
    }


def parts_at(place: Location, key: str, data: Data) -> list[Part]:
    """The tables or the tree at a place without splits. A table should have the column `key`."""
    return _parts_in([place], place, key, data, for_training=False)


def repository_at(place: Location, data: Data) -> Tree | None:
    """`place` as source files to score, unless it is a table, shards or a corpus."""
    if not (place.is_folder() or is_source(place)):
        return None
    tree = Tree.of_repository(place, data)
    if place.is_folder() and _is_data(tree, data):
        return None
    if not tree.paths:
        raise UserError("\n".join([f"{place} has no source file to score.", *tree.omissions()]))
    for line in tree.omissions():
        log.warning(line)
    return tree


def would_be_read(place: Location, folder: Location, data: Data) -> bool:
    """Whether a table at `place` would be read as part of a split of the corpus in `folder`."""
    place, folder = place.resolved(), folder.resolved()
    if not _depth(place, folder):
        return False
    first = place.path.removeprefix(f"{folder.path}/").removeprefix("data/").partition("/")[0]
    is_named_so = bool(split_of(first) and is_plain(first)) or bool(PARTITION.fullmatch(first))
    return is_named_so or _is_in_a_split(place, folder, data)


def corpus_around(file: Location, data: Data) -> Location | None:
    """The folder of the corpus that has this table in one of its splits."""
    folder = file
    for _ in range(3):  # As in CORPUS/data/train/part-0.parquet.
        folder = folder.parent
        with suppress(OSError, UserError):  # The user didn't name this folder.
            if _is_in_a_split(file, folder, data):
                return folder
    return None


def _is_in_a_split(file: Location, folder: Location, data: Data) -> bool:
    places = [place for places in split_places(folder, data).values() for place in places]
    return any(file == place or _depth(file, place) for place in places)


def holds_code_column(file: Location, column: str) -> bool:
    try:
        return file.is_file() and find_column(Table.open(file, column).schema, column) is not None
    except UserError:  # It is no table.
        return False


def _named_splits(folder: Location, data: Data) -> Places:
    """A plain name, such as train.csv, is its split for certain. Any other, such as test_v2.csv,
    counts only if it holds code and is the one candidate for its split."""
    plain: Places = {}
    others: Places = {}
    for child in _visible(folder):
        split = split_of(child.name)
        if split and not _is_partition(child) and (format_of(child) or child.is_folder()):
            is_certain = is_plain(child.name) and format_of(child) != "json"
            (plain if is_certain else others).setdefault(split, []).append(child)
    if "train" not in plain | others:
        return {}

    found = dict(plain)
    for split in others.keys() - plain.keys():
        places = [place for place in others[split] if _holds_code(place, data)]
        places = [place for place in places if format_of(place) != "json"] or places
        places = [place for place in places if is_plain(place.name)] or places
        if are_one_series(place.name for place in places):
            found[split] = places
        elif places and "train" not in plain:
            return {}
    if "train" not in found or not (len(found) > 1 or is_plain(found["train"][0].name)):
        return {}
    return found


def _holds_code(place: Location, data: Data) -> bool:
    if not place.is_folder():
        return bool(_tables([place], data.code_column)) and _has_column(place, data.code_column)
    return _has_code_tables(place, data) or bool(Tree.of_classes(place, data).paths)


def _has_code_tables(place: Location, data: Data) -> bool:
    files = _shards(place, data.code_column) if place.is_folder() else [place]
    return any(_has_column(file, data.code_column) for file in files)


def _has_column(file: Location, key: str) -> bool:
    """A file that can't be read counts, so that reading it reports why."""
    try:
        return find_column(Table.open(file, key).schema, key) is not None
    except UserError:
        return True


def _warn_of_unused(folder: Location, splits: Places, data: Data) -> None:
    used = {place for places in splits.values() for place in places}
    home = splits["train"][0].parent
    for child in _shards(folder, data.code_column) if _is_partition(home) else _visible(home):
        if format_of(child) in (None, "json"):
            seems_data = bool(splits_named(child.name)) and (format_of(child) or child.is_folder())
        else:
            seems_data = True
        if seems_data and child not in used:
            log.warning(f"Passed over {child}: it is not the train, validation or test split.")


def _is_data(tree: Tree, data: Data) -> bool:
    """Whether a folder is a corpus or shards, with at most a few scripts beside them."""
    folder = tree.place
    splits = split_places(folder, data)
    if not tree.paths:
        return bool(splits or _shards(folder, data.code_column))
    scripts = list(tree.files)
    if not splits:
        shards = _shards(folder, data.code_column)
        are_shards = all(is_shard(one.name) or _is_partition(one.parent) for one in shards)
        is_data = are_shards and _has_code_tables(folder, data)
    elif _has_code_tables(splits["train"][0], data):
        # Many projects keep tables in `data`. There, only a loader script leaves it a corpus.
        in_data = splits["train"][0].parent == folder / "data"
        is_data = not in_data or (len(splits) > 1 and all("/" not in path for path in tree.paths))
    else:
        places = [place for places in splits.values() for place in places]
        scripts = [file for file in scripts if not any(_depth(file, one) > 1 for one in places)]
        is_data = _are_class_folders(splits, tree, scripts)
    if not is_data or len(scripts) > MOST_SCRIPTS:
        return False
    if scripts:
        names = listed([repr(script.name) for script in scripts])
        log.warning(f"{folder} is read as data. Passed over its scripts: {names}")
    return True


def _are_class_folders(splits: Places, tree: Tree, scripts: list[Location]) -> bool:
    """Whether the subfolders of `train` are classes, and not the packages of a program."""
    classes = {
        split: {one.name.lower() for place in places for one in _visible(place) if one.is_folder()}
        for split, places in splits.items()
    }
    trained = classes.pop("train")
    if len(trained) < 2:
        return False
    if "human" in trained:
        return True
    if any(path.endswith("/__init__.py") for path in [*tree.paths, *tree.passed_over]):
        return False
    if not scripts:
        return True
    tests = [
        file for file in tree.files if any(_depth(file, one) for one in splits.get("test", []))
    ]
    are_unit_tests = bool(tests) and all("test" in file.name.lower() for file in tests)
    share_classes = bool(classes) and all(own and own <= trained for own in classes.values())
    return share_classes and not are_unit_tests


def _depth(file: Location, folder: Location) -> int:
    """1 for a file directly in the folder, and 0 for a file outside it."""
    is_inside = file.path.startswith(f"{folder.path}/")
    return file.path.removeprefix(folder.path).count("/") if is_inside else 0


def _parts_in(
    places: list[Location], root: Location, key: str, data: Data, *, for_training: bool
) -> list[Part]:
    """The tables or trees of one split. Folders below `root` may be partitions."""
    parts: list[Part] = []
    for place in places:
        found = _contents(place, key, data) if place.is_folder() else [place]
        if isinstance(found, Tree):
            _refuse_pooled_folders(found)
            parts.append(found)
            continue
        tables = [Table.open(file, key, _partitions(file, root)) for file in found]
        # A wrong column name hides the splits, and is the fault to report.
        if any(find_column(table.schema, key) for table in tables):
            for names in ([file.name for file in found], _split_partitions(found, place, data)):
                _refuse_pooling(place, names, for_training=for_training)
        parts += tables
    for earlier, later in pairwise(part.place for part in parts):
        if format_of(earlier) != format_of(later) or later.path.startswith(f"{earlier.path}."):
            raise UserError(f"{earlier} and {later} may hold the same rows. Keep one format.")
    return parts


def _contents(folder: Location, key: str, data: Data) -> Tree | list[Location]:
    """The folder's class folders, or else its shards."""
    tree = Tree.of_classes(folder, data)
    shards = _shards(folder, key)
    classes = {path.partition("/")[0] for path in tree.paths}
    if shards and len(classes) < 2:
        _warn_beside_shards(shards, key)
        return shards
    if not classes:
        raise UserError(
            f"{folder} holds no {FORMATS} file of rows, and no subfolder of source files for "
            "each class."
        )
    for line in tree.omissions():
        log.warning(f"{folder}: {line}")
    return tree


def _warn_beside_shards(shards: list[Location], key: str) -> None:
    used = set(shards)
    for child in _visible(shards[0].parent):
        has_rows = format_of(child) == "json" and child not in used and holds_json_rows(child, key)
        if has_rows or (_is_partition(child) and _partitioned_tables(child, key)):
            log.warning(f"Passed over {child}: it is unlike the shard {shards[0].name}.")


def _refuse_pooling(folder: Location, names: Iterable[str], *, for_training: bool) -> None:
    if mixed := mixed_splits(names, for_training=for_training):
        raise UserError(
            f"In {folder}, {mixed[0]!r} and {mixed[1]!r} seem to belong to different splits, but "
            "the splits aren't clear. Name one file, or put each split's files in a folder named "
            "train, validation or test. If they are all one table, rename them."
        )


def _refuse_pooled_folders(tree: Tree) -> None:
    """Splits must not pass for classes, nor be pooled within each class's folder."""
    paths = [path.split("/") for path in tree.paths]
    classes = sorted({path[0] for path in paths})
    if any("train" in name.lower() for name in classes):
        _refuse_pooling(tree.place, classes, for_training=False)
    inner = sorted({path[1] if len(path) > 2 else "" for path in paths})
    if all(map(split_of, inner)) and "train" in map(split_of, inner):
        _refuse_pooling(tree.place / classes[0], inner, for_training=False)


def _shards(folder: Location, key: str) -> list[Location]:
    for place in (folder, folder / "data"):
        children = _visible(place)
        partitions = filter(_is_partition, children)
        found = _tables(children, key) or [
            file for partition in partitions for file in _partitioned_tables(partition, key)
        ]
        if found:
            return found
    return []


def _tables(files: list[Location], key: str) -> list[Location]:
    """JSON files are often metadata, so they count only with rows, and without other tables."""
    tables = [file for file in files if format_of(file) not in (None, "json")]
    if tables:
        return tables
    json_files = list(filter(format_of, files))
    with_rows = [file for file in json_files if holds_json_rows(file, key)]
    with_key = dict.fromkeys(file for file in with_rows if _has_column(file, key))
    if not with_key:
        return with_rows
    # A file that is numbered like the shards is one of them, so its fault gets reported.
    shard = next(iter(with_key)).name
    return [file for file in json_files if file in with_key or are_one_series([file.name, shard])]


def _is_partition(place: Location) -> bool:
    return bool(PARTITION.fullmatch(place.name)) and place.is_folder()


def _partitioned_tables(partition: Location, key: str) -> list[Location]:
    children = _visible(partition)
    found = _tables(children, key)
    for inner in filter(_is_partition, children):
        found += _partitioned_tables(inner, key)
    return found


def _partitions(file: Location, root: Location) -> dict[str, str | None]:
    """The columns that the folders between `root` and `file` give, as in `label=1/`."""
    folders = file.path.removeprefix(root.path).split("/")[:-1]
    return {
        unquote(match[1]): None if match[2] == NULL_PARTITION else unquote(match[2])
        for match in map(PARTITION.fullmatch, folders)
        if match
    }


def _split_partitions(files: list[Location], root: Location, data: Data) -> Places:
    """The files by their value of the partition column that names splits, if there is one."""
    columns: dict[str, Places] = {}
    for file in files:
        for column, value in _partitions(file, root).items():
            columns.setdefault(column.lower(), {}).setdefault(value or "", []).append(file)
    columns.pop(data.label_column.lower(), None)
    for column, by_value in columns.items():
        if column == "split" or "train" in by_value or all(map(splits_named, by_value)):
            return by_value
    return {}


def _visible(folder: Location) -> list[Location]:
    names = [name for name, _ in listing(folder)] if folder.is_folder() else []
    return [folder / name for name in names if name[0] not in "._"]
