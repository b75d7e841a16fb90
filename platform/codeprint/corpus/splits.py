"""One split of a corpus: checked in one pass, then streamed as often as needed."""

import hashlib
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from codeprint.arrays import Ints
from codeprint.config import Data
from codeprint.corpus.alignment import FileLabels, align
from codeprint.corpus.labels import MISSING, listed, refuse_stray_names, tidied
from codeprint.corpus.readers.delimited import LIMIT, ROW_BYTES
from codeprint.corpus.readers.folders import Part
from codeprint.corpus.readers.tables import Table, find_column
from codeprint.errors import UserError
from codeprint.storage import Location


@dataclass(frozen=True)
class Rows:
    """Some or all of the rows of some files. Small enough to send to a worker."""

    parts: tuple[Part, ...]
    chosen: Ints | None = None  # Sorted positions among all the parts' rows. None means all.

    def __str__(self) -> str:
        """The one file, or the folder that holds them all."""
        common = posixpath.commonpath([part.place.path for part in self.parts])
        return str(replace(self.parts[0].place, path=common))

    @property
    def files(self) -> list[Location]:
        return [file for part in self.parts for file in part.files]

    def read(self, column: str) -> Iterator[pa.Array]:
        start = 0
        for part in self.parts:
            for table in part.read([column]):
                cells = _contiguous(table[0])
                stop = start + len(table)
                if self.chosen is not None:
                    low, high = np.searchsorted(self.chosen, [start, stop])
                    cells = cells.take(self.chosen[low:high] - start)
                start = stop
                if len(cells):
                    yield cells

    def column(self, column: str) -> pa.Array:
        """A whole column. For ids, labels and the like: code is only ever streamed."""
        return pa.chunked_array(self.read(column), pa.string()).combine_chunks()


@dataclass(frozen=True)
class Split:
    rows: Rows
    schema: pa.Schema
    code_column: str
    id_column: str
    label_column: str | None
    ids: pa.Array
    labels: pa.Array | None
    lengths: Ints  # Characters of code.
    digest: str  # Of the code and labels, whatever the file format.
    folder: Location | None = None  # The folder that was named as data, if one was.

    def __len__(self) -> int:
        return len(self.ids)

    def texts(self) -> Iterator[str]:
        """Each row's code, streamed."""
        for cells in self.rows.read(self.code_column):
            yield from cells.to_pylist()

    def subset(self, chosen: Ints) -> "Split":
        in_files = chosen if self.rows.chosen is None else self.rows.chosen[chosen]
        return replace(
            self,
            rows=Rows(self.rows.parts, in_files),
            ids=self.ids.take(chosen),
            labels=None if self.labels is None else self.labels.take(chosen),
            lengths=self.lengths[chosen],
            digest=hashlib.sha256(self.digest.encode() + chosen.tobytes()).hexdigest(),
        )

    def sample(self, rows: int) -> "Split":
        """At most this many rows, the same ones every time."""
        return self.subset(np.sort(np.random.default_rng(0).permutation(len(self))[:rows]))

    def followed_by(self, other: "Split") -> "Split":
        """The rows of two whole splits, with the columns that they share."""
        columns = [field for field in self.schema if find_column(other.schema, field.name)]
        ids = [self.ids, other.ids]
        if self.ids.type != other.ids.type:
            ids = [part.cast(pa.string()) for part in ids]
        return replace(
            self,
            rows=Rows(self.rows.parts + other.rows.parts),
            schema=pa.schema(columns),
            ids=pa.concat_arrays(ids),
            labels=pa.concat_arrays([self.known_labels(), other.known_labels()]),
            lengths=np.concatenate([self.lengths, other.lengths]),
            digest=hashlib.sha256((self.digest + other.digest).encode()).hexdigest(),
        )

    def known_labels(self) -> pa.Array:
        if self.labels is None:
            raise no_column(self.rows, self.schema, "label")
        return self.labels


def no_column(rows: Rows, schema: pa.Schema, role: str) -> UserError:
    shown = ", ".join(repr(name[:40]) for name in schema.names[:30])
    return UserError(
        f"{rows} has no {role} column. Its columns are {shown}. "
        f"Name the right one with data.{role}_column=NAME."
    )


def require_unique(ids: pa.Array, where: object) -> None:
    counts = ids.value_counts()
    if len(counts) < len(ids):
        repeated = counts.filter(pc.greater(counts.field("counts"), 1))[0]["values"]
        first, second = pc.indices_nonzero(pc.equal(ids, repeated))[:2].to_pylist()
        raise UserError(
            f"{where} repeats the id {repeated.as_py()!r}, in rows {first + 1} and {second + 1}. "
            "Each row needs an id of its own."
        )


def open_splits(
    parts: Mapping[str, Sequence[Part]], data: Data, label_map: Mapping[str, str]
) -> tuple[dict[str, Split], dict[str, str]]:
    """The splits of a corpus, with their labels in one form, and the names of those labels.

    The label column of a split named "submission" is left unread.
    """
    scans = {
        name: _scan(own, data, "code", labelled=name != "submission") for name, own in parts.items()
    }
    files = [file for scan in scans.values() for file in scan.files]
    labels, label_map = align(files, label_map)
    remaining = iter(labels)
    splits = {name: scan.finish(remaining) for name, scan in scans.items()}
    return splits, dict(label_map)


def open_split(parts: Sequence[Part], data: Data, *, labelled: bool = True) -> Split:
    """Check the files and index them. Unless `labelled`, a label column is left unread."""
    scan = _scan(parts, data, "code", labelled=labelled)
    labels, _ = align(scan.files, {})
    return scan.finish(iter(labels))


def open_answers(parts: Sequence[Part], data: Data) -> tuple[pa.Array, list[FileLabels]]:
    """Ids, and each file's labels, from files that need have no code."""
    scan = _scan(parts, replace(data, code_column=data.label_column), "label", labelled=True)
    return scan.split.ids, scan.files


@dataclass(frozen=True)
class _Scan:
    """What one pass over a split's files finds, before their labels are aligned."""

    split: Split  # Without its labels and its digest.
    files: list[FileLabels]
    code_hash: "hashlib._Hash"

    def finish(self, aligned: Iterator[pa.Array]) -> Split:
        """The split. It takes one array from `aligned` for each of its files."""
        labels = None
        digest = self.code_hash.copy()
        if self.files:
            labels = pa.concat_arrays([next(aligned) for _ in self.files])
            refuse_stray_names(labels, str(self.split.rows))
            digest.update("\n".join(labels.to_pylist()).encode())
        split = replace(self.split, labels=labels, digest=digest.hexdigest())
        _refuse_rows_without_code(split)
        return split


def _refuse_rows_without_code(split: Split) -> None:
    if split.labels is not None and not split.lengths.any():
        raise UserError(f"{split.rows}: {split.code_column!r} is empty in every row.")
    is_new = split.labels is not None and split.labels[-1] not in split.labels[:-1].unique()
    if not split.lengths[-1] and (is_new or str(split.ids[-1]).lower().startswith("total")):
        raise UserError(
            f"{split.rows}, row {len(split)} has no code, and looks like totals. Delete it."
        )


def _scan(parts: Sequence[Part], data: Data, role: str, *, labelled: bool) -> _Scan:
    """`role` is what a message calls the column that `data.code_column` names."""
    rows = Rows(tuple(parts))
    needed = [data.code_column, data.id_column]
    if labelled:
        needed += filter(None, [data.label_column, data.group_column])
    schema = _joint_schema(parts, needed)
    code_column = find_column(schema, data.code_column)
    id_column = find_column(schema, data.id_column)
    label_column = find_column(schema, data.label_column) if labelled else None
    if code_column is None:
        raise no_column(rows, schema, role)
    if id_column is None and data.id_column != Data.id_column:
        raise no_column(rows, schema, "id")

    code_hash = hashlib.sha256()
    sizes, id_blocks, files = [], [], []
    for part in parts:
        label_blocks = []
        for block in _checked_blocks(part, code_column, id_column, label_column):
            code = _contiguous(block[code_column])
            offsets = np.frombuffer(code.buffers()[1], np.int32)[code.offset :]
            code_hash.update(code.buffers()[2][offsets[0] : offsets[len(code)]])
            sizes.append(pc.utf8_length(code).to_numpy())
            if id_column:
                id_blocks.append(_contiguous(block[id_column]))
            if label_column:
                label_blocks.append(_contiguous(block[label_column]))
        if label_blocks:
            labels = tidied(pa.concat_arrays(label_blocks), str(part.place))
            files.append(FileLabels(str(part.place), labels, own_names(part, data)))
    if not sizes:
        raise UserError(f"{rows} has no rows.")
    lengths = np.concatenate(sizes, dtype=np.int64)
    code_hash.update(lengths.tobytes())

    if id_column:
        ids = _typed_ids(pa.concat_arrays(id_blocks), schema.field(id_column).type)
    else:
        ids = pa.array(np.arange(len(lengths)))
    split = Split(
        rows, schema, code_column, id_column or "id", label_column, ids, None, lengths, ""
    )
    return _Scan(split, files, code_hash)


def own_names(part: Part, data: Data) -> dict[str, str]:
    """The names that a file itself gives to its label ids."""
    return part.class_names(data.label_column) if isinstance(part, Table) else {}


def _joint_schema(parts: Sequence[Part], needed: list[str]) -> pa.Schema:
    """The columns of all the parts. Each of `needed` must be in every part, or in none."""
    for column in needed:
        example = {bool(find_column(part.schema, column)): part for part in parts}
        if len(example) == 2:
            raise UserError(
                f"{example[True].place} has the column {column!r}, but {example[False].place} has "
                f"only {listed([repr(name[:40]) for name in example[False].schema.names])}. "
                "Give every shard that column."
            )
    schema = parts[0].schema
    seen = {name.strip().lower() for name in schema.names}
    for part in parts[1:]:
        for column in part.schema:
            if column.name.strip().lower() not in seen:
                seen.add(column.name.strip().lower())
                schema = schema.append(column)
    return schema


def _typed_ids(ids: pa.Array, kind: pa.DataType) -> pa.Array:
    """Integers if the file says so, unless a later id is text, as "007" may be in JSON."""
    if pa.types.is_integer(kind):
        with suppress(pa.ArrowInvalid):
            integers = ids.cast(kind)
            if integers.cast(pa.string()) == ids:
                return integers
    return ids


def _checked_blocks(part: Part, code: str, id: str | None, label: str | None) -> Iterator[pa.Table]:
    start = 0
    for block in part.read(list(dict.fromkeys(filter(None, (code, id, label))))):
        faults = [
            (block[code].is_null(), f"{code!r} is missing"),
            (pc.greater(pc.binary_length(block[code]), ROW_BYTES), f"{code!r} is over {LIMIT}"),
        ]
        for name, absent in ((id, [""]), (label, MISSING)):
            if name:
                cells = pc.utf8_trim_whitespace(block[name].fill_null(""))
                faults.append((pc.is_in(cells, pa.array(absent)), f"{name!r} is missing"))
        for at_fault, fault in faults:
            row = pc.index(at_fault, True).as_py()
            if row >= 0:
                raise UserError(f"{part.place}, row {start + row + 1}: {fault}.")
        start += len(block)
        yield block


def _contiguous(column: pa.ChunkedArray) -> pa.Array:
    """Unlike `combine_chunks`, this doesn't copy a column that is in one piece already."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
