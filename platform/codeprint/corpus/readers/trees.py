"""Source files as rows: a repository to score, or a folder with one subfolder for each class."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pathspec import GitIgnoreSpec
from pyarrow import fs

from codeprint.config import Data
from codeprint.corpus.labels import listed
from codeprint.corpus.readers.delimited import LIMIT, ROW_BYTES, refuse_special_file
from codeprint.corpus.readers.tables import batches
from codeprint.storage import Location

LANGUAGES = """
    ada asm bash c c++ cc cjs clj cpp cs cts cu cuh cxx dart el elm erl ex exs f f90 f95 fs go
    groovy h hh hpp hs hxx java jl js jsx kt kts lisp lua m mjs ml mli mm mts nim pas php pl pm ps1
    py pyi pyw pyx r rb rkt rs s scala scm sh sol sql sv svelte swift tcl ts tsx v vb vhd vue zig
    zsh
"""
SUFFIXES = {f".{suffix}" for suffix in LANGUAGES.split()}
LISTED = 20
Ignores = list[tuple[Location, GitIgnoreSpec]]  # Each with its folder, the outermost first.


def is_source(file: Location) -> bool:
    return posixpath.splitext(file.name)[1].lower() in SUFFIXES


def listing(folder: Location) -> list[tuple[str, fs.FileType | None]]:
    """Each name with its kind. The kind is None if the name is not UTF-8, which Arrow needs."""
    found = {}
    for info in folder.system.get_file_info(fs.FileSelector(folder.path)):
        try:
            found[info.base_name] = info.type
        except UnicodeDecodeError as error:
            found[error.object.decode(errors="backslashreplace")] = None
    return sorted(found.items())


@dataclass(frozen=True)
class Tree:
    """A file's id is its path, and its label is the first folder of that path."""

    place: Location
    schema: pa.Schema  # Code, id and perhaps label, in that order.
    paths: tuple[str, ...]
    passed_over: dict[str, str]  # Each path, with the reason.

    @classmethod
    def of_repository(cls, place: Location, data: Data) -> "Tree":
        """A folder as git sees it, or one file."""
        columns = [data.code_column, data.id_column]
        if not place.is_folder():
            return cls._of(place.parent, columns, {place.name: _reason_to_skip(place)})
        return cls._of(place, columns, dict(_walk(place, "", _outer_ignores(place))))

    @classmethod
    def of_classes(cls, folder: Location, data: Data) -> "Tree":
        """A folder of class folders. Ignored and linked files count, as corpora often have them."""
        found = dict(_walk(folder, "", None))
        found |= {
            path: "in no class's folder" for path in found if "/" not in path and path[0] != "."
        }
        return cls._of(folder, [data.code_column, data.id_column, data.label_column], found)

    @classmethod
    def _of(cls, root: Location, columns: list[str], found: dict[str, str]) -> "Tree":
        paths = tuple(path for path, reason in found.items() if not reason)
        passed_over = {path: reason for path, reason in found.items() if reason}
        return cls(root, pa.schema((name, pa.string()) for name in columns), paths, passed_over)

    @property
    def files(self) -> tuple[Location, ...]:
        return tuple(self.place / path for path in self.paths)

    def omissions(self) -> list[str]:
        """What was passed over, in a line for each reason."""
        by_reason: dict[str, list[str]] = {}
        for path, reason in self.passed_over.items():
            by_reason.setdefault(reason, []).append(path if path.isprintable() else ascii(path))
        return [
            f"Passed over ({reason}): {listed(paths, LISTED)}"
            for reason, paths in by_reason.items()
        ]

    def read(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        code_column, id_column = (name.lower() for name in self.schema.names[:2])

        def cell(path: str, column: str) -> str:
            if column.lower() == code_column:
                return (self.place / path).read_text()
            return path if column.lower() == id_column else path.partition("/")[0]

        return batches(([cell(path, column) for column in columns] for path in self.paths), columns)


def _walk(folder: Location, prefix: str, ignores: Ignores | None) -> Iterator[tuple[str, str]]:
    """Each path, with the reason to pass it over or else "". `ignores` is None in a corpus."""
    if ignores is not None:
        ignores = ignores + _ignores_in(folder)
    for name, kind in listing(folder):
        child = folder / name
        is_folder = kind == fs.FileType.Directory
        slash = "/" if is_folder else ""
        path = prefix + name + slash
        is_link = child.is_local and Path(child.path).is_symlink()
        if name == ".git":
            continue
        if kind is None:
            yield path, "its name is not UTF-8"
        elif name.startswith("."):
            yield path, "hidden"
        elif ignores and _is_ignored(child.path + slash, ignores):
            yield path, "ignored by git"
        elif is_link and (is_folder or ignores is not None):
            yield path, "a link"  # It may lead out of the repository, or round in a circle.
        elif is_folder:
            yield from _walk(child, path, ignores)
        elif kind == fs.FileType.File and (
            is_source(child) or (ignores is None and name.endswith(".txt"))
        ):
            yield path, _reason_to_skip(child)
        else:
            yield path, "not source code"


def _reason_to_skip(file: Location) -> str:
    """Why the file can't be a row, or "" if it can."""
    try:
        with file.open() as stream:
            if stream.size() > ROW_BYTES:
                return f"over {LIMIT}"
        text = file.read_text()
    except UnicodeDecodeError:
        return "not UTF-8 text"
    except OSError:
        return "unreadable"
    if "\0" in text:
        return "binary"
    return "" if text.strip() else "empty"


def _ignores_in(folder: Location) -> Ignores:
    found = []
    for file in (folder / ".git/info/exclude", folder / ".gitignore"):
        if file.exists() and not file.is_folder():
            refuse_special_file(file)
            with file.open() as stream:
                lines = stream.read().decode("utf-8-sig", "replace").splitlines()
            found.append((folder, GitIgnoreSpec.from_lines(lines)))
    return found


def _outer_ignores(folder: Location) -> Ignores:
    """The ignore files above `folder` in its repository. None apply if they ignore `folder`."""
    ignores: Ignores = []
    above = folder
    while not (above / ".git").exists():
        if above.parent.path in (above.path, ""):
            return []
        above = above.parent
        ignores = _ignores_in(above) + ignores
    return [] if _is_ignored(f"{folder.path}/", ignores) else ignores


def _is_ignored(path: str, ignores: Ignores) -> bool:
    """The innermost ignore file with a matching pattern decides."""
    for folder, spec in reversed(ignores):
        ignored = spec.check_file(path.removeprefix(folder.path)).include
        if ignored is not None:
            return ignored
    return False
