"""One split of a corpus: checked in one pass, then streamed as often as needed."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from codeprint.arrays import Ints
from codeprint.config import Data
from codeprint.corpus.labels import MISSING, tidied
from codeprint.corpus.readers.delimited import LIMIT, ROW_BYTES
from codeprint.corpus.readers.folders import Part
from codeprint.corpus.readers.tables import find_column
from codeprint.errors import UserError
from codeprint.storage import Location


@dataclass(frozen=True)
class Rows:
    """Some or all of the rows of some files. Small enough to send to a worker."""

    parts: tuple[Part, ...]
    chosen: Ints | None = None  # Sorted positions among all the parts' rows. None means all.

    def __str__(self) -> str:
        first = self.parts[0].place
        return str(first if len(self.parts) == 1 else first.parent)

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


def open_split(parts: Sequence[Part], data: Data, *, labelled: bool = True) -> Split:
    """Check the files and index them. Unless `labelled`, a label column is left unread."""
    split = _index(parts, data, "code", labelled=labelled)
    if split.labels is not None and not split.lengths.any():
        raise UserError(f"{split.rows}: {split.code_column!r} is empty in every row.")
    is_new = split.labels is not None and split.labels[-1] not in split.labels[:-1].unique()
    if not split.lengths[-1] and (is_new or str(split.ids[-1]).lower().startswith("total")):
        raise UserError(
            f"{split.rows}, row {len(split)} has no code, and looks like totals. Delete it."
        )
    return split


def open_answers(parts: Sequence[Part], data: Data) -> tuple[pa.Array, pa.Array]:
    """Ids and labels, from files that need have no code."""
    split = _index(parts, replace(data, code_column=data.label_column), "label", labelled=True)
    return split.ids, split.known_labels()


def _index(parts: Sequence[Part], data: Data, role: str, *, labelled: bool) -> Split:
    rows, schema = Rows(tuple(parts)), parts[0].schema
    for part in parts[1:]:
        if {*map(str.lower, part.schema.names)} != {*map(str.lower, schema.names)}:
            raise UserError(f"{part.place} and {parts[0].place} have different columns.")
    code_column, id_column = (find_column(schema, n) for n in (data.code_column, data.id_column))
    label_column = find_column(schema, data.label_column) if labelled else None
    if code_column is None:
        raise no_column(rows, schema, role)
    if id_column is None and data.id_column != Data.id_column:
        raise no_column(rows, schema, "id")

    digest, sizes = hashlib.sha256(), []
    kept: dict[str, list[pa.Array]] = {name: [] for name in (id_column, label_column) if name}
    for block in _checked(parts, code_column, id_column, label_column):
        code = _contiguous(block[code_column])
        offsets = np.frombuffer(code.buffers()[1], np.int32)[code.offset :]
        digest.update(code.buffers()[2][offsets[0] : offsets[len(code)]])
        sizes.append(pc.utf8_length(code).to_numpy())
        for name, chunks in kept.items():
            chunks.append(_contiguous(block[name]))
    if not sizes:
        raise UserError(f"{rows} has no rows.")
    lengths = np.concatenate(sizes, dtype=np.int64)
    labels = tidied(pa.concat_arrays(kept[label_column]), str(rows)) if label_column else None
    digest.update(lengths.tobytes())
    digest.update("\n".join([] if labels is None else labels.to_pylist()).encode())

    ids = pa.concat_arrays(kept[id_column]) if id_column else pa.array(np.arange(len(lengths)))
    if id_column and pa.types.is_integer(kind := schema.field(id_column).type):
        with suppress(pa.ArrowInvalid):  # In JSON Lines, a later id may be text, even "007".
            ids = ids.cast(kind) if ids.cast(kind).cast(pa.string()) == ids else ids
    id_column = id_column or "id"
    return Split(
        rows, schema, code_column, id_column, label_column, ids, labels, lengths, digest.hexdigest()
    )


def _checked(
    parts: Sequence[Part], code: str, id: str | None, label: str | None
) -> Iterator[pa.Table]:
    for part in parts:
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
                if (row := pc.index(at_fault, True).as_py()) >= 0:
                    raise UserError(f"{part.place}, row {start + row + 1}: {fault}.")
            start += len(block)
            yield block


def _contiguous(column: pa.ChunkedArray) -> pa.Array:
    """Unlike `combine_chunks`, this doesn't copy a column that is in one piece already."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
