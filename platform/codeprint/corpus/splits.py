"""One split of a corpus: checked in one pass, then streamed as often as needed."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from codeprint.config import Data
from codeprint.corpus.sampling import Ints
from codeprint.corpus.tables import read_table, schema_of
from codeprint.errors import UserError
from codeprint.storage import Location


@dataclass(frozen=True)
class Rows:
    """Some or all of the rows of some files. Small enough to send to a worker."""

    files: tuple[Location, ...]
    chosen: Ints | None = None

    def __str__(self) -> str:
        return str(self.files[0] if len(self.files) == 1 else self.files[0].parent)

    def read(self, column: str) -> Iterator[pa.Array]:
        start = 0
        for file in self.files:
            for table in read_table(file, [column]):
                cells, stop = table[column].combine_chunks(), start + len(table)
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
    ids: pa.Array
    labels: pa.Array | None
    lengths: Ints  # Characters of code.
    digest: str  # Of the code and labels, whatever the file format.

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, chosen: Ints) -> "Split":
        in_files = chosen if self.rows.chosen is None else self.rows.chosen[chosen]
        return replace(
            self,
            rows=Rows(self.rows.files, in_files),
            ids=self.ids.take(chosen),
            labels=None if self.labels is None else self.labels.take(chosen),
            lengths=self.lengths[chosen],
            digest=hashlib.sha256(self.digest.encode() + chosen.tobytes()).hexdigest(),
        )

    def followed_by(self, other: "Split") -> "Split":
        """The rows of two whole splits, with the columns that they share."""
        columns = [field for field in self.schema if field.name in other.schema.names]
        ids = [self.ids, other.ids]
        if self.ids.type != other.ids.type:
            ids = [part.cast(pa.string()) for part in ids]
        return replace(
            self,
            rows=Rows(self.rows.files + other.rows.files),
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


def find_column(schema: pa.Schema, name: str) -> str | None:
    """The column as the file spells it, in any letter case."""
    matches = [column for column in schema.names if column.strip().lower() == name.lower()]
    if len(matches) > 1 and matches.count(name) != 1:
        raise UserError(f"The columns {matches} could each be {name!r}. Rename all but one.")
    return name if name in matches else next(iter(matches), None)


def no_column(rows: Rows, schema: pa.Schema, role: str) -> UserError:
    return UserError(
        f"{rows} has no {role} column. Its columns are {', '.join(map(repr, schema.names))}. "
        f"Name the right one with data.{role}_column=NAME."
    )


def read_ids(rows: Rows, schema: pa.Schema, data: Data, count: int) -> tuple[str, pa.Array]:
    """The id column's name and values. Without one, `id` and the row numbers from 0."""
    name = find_column(schema, data.id_column)
    if name is None and data.id_column != Data.id_column:
        raise no_column(rows, schema, "id")
    if name is None:
        return "id", pa.array(np.arange(count))
    ids = _filled(rows, name)
    if pa.types.is_integer(kind := schema.field(name).type):
        try:
            return name, ids.cast(kind)
        except pa.ArrowInvalid:  # JSON Lines whose later ids are not all integers.
            pass
    return name, ids


def read_labels(rows: Rows, schema: pa.Schema, data: Data) -> pa.Array | None:
    name = find_column(schema, data.label_column)
    return None if name is None else pc.utf8_trim_whitespace(_filled(rows, name))


def require_unique(ids: pa.Array, where: object) -> None:
    counts = ids.value_counts()
    if len(counts) < len(ids):
        first = counts.filter(pc.greater(counts.field("counts"), 1))[0]["values"].as_py()
        raise UserError(f"{where} repeats the id {first!r}. Each row needs an id of its own.")


def open_split(files: Sequence[Location], data: Data, *, labelled: bool = True) -> Split:
    """Check the files and index them. Unless `labelled`, a label column is left unread."""
    rows, schema = Rows(tuple(files)), schema_of(files[0])
    for file in files[1:]:
        if set(schema_of(file).names) != set(schema.names):
            raise UserError(f"{file} and {files[0]} have different columns.")
    code_column = find_column(schema, data.code_column)
    if code_column is None:
        raise no_column(rows, schema, "code")
    digest, parts = hashlib.sha256(), [np.zeros(0, np.int64)]
    for cells in rows.read(code_column):
        if cells.null_count:
            row = sum(map(len, parts)) + pc.index(cells.is_null(), True).as_py()
            raise UserError(f"{rows}, row {row + 1}: {code_column!r} is missing.")
        digest.update("".join(cells.to_pylist()).encode())
        parts.append(pc.utf8_length(cells).to_numpy())
    lengths = np.concatenate(parts)
    if not len(lengths):
        raise UserError(f"{rows} has no rows.")
    labels = read_labels(rows, schema, data) if labelled else None
    digest.update(lengths.tobytes())
    digest.update("\n".join([] if labels is None else labels.to_pylist()).encode())
    id_column, ids = read_ids(rows, schema, data, len(lengths))
    return Split(rows, schema, code_column, id_column, ids, labels, lengths, digest.hexdigest())


def _filled(rows: Rows, column: str) -> pa.Array:
    cells = rows.column(column)
    row = pc.index(pc.equal(pc.utf8_trim_whitespace(cells.fill_null("")), ""), True).as_py()
    if row >= 0:
        raise UserError(f"{rows}, row {row + 1}: {column!r} is missing.")
    return cells
