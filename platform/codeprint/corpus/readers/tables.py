"""Streams a Parquet, CSV, TSV, JSON or JSON Lines file as Arrow tables of text columns."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from codeprint.corpus.readers.delimited import (
    Header,
    csv_rows,
    find_header,
    json_rows,
    json_text,
    refuse_special_file,
)
from codeprint.errors import UserError
from codeprint.storage import Location

SUFFIX = re.compile(r"\.(?:((?i:parquet))|((?i:csv|tsv|jsonl?))(?:\.(?:gz|bz2|zst|lz4))?)$")
FORMATS = ".parquet, .csv, .tsv, .jsonl or .json"
BATCH_ROWS = 1024
BATCH_BYTES = 16 << 20
Row = list[str | None]
Cells = Mapping[str, str | None]  # By column.


def format_of(file: Location) -> str | None:
    match = SUFFIX.search(file.name)
    return (match[1] or match[2]).lower() if match else None


def find_column(schema: pa.Schema, name: str) -> str | None:
    """The column as the file spells it, in any letter case."""
    matches = [column for column in schema.names if column.strip().lower() == name.strip().lower()]
    if len(matches) > 1 and matches.count(name) != 1:
        raise UserError(f"The columns {matches} could each be {name!r}. Rename all but one.")
    return name if name in matches else next(iter(matches), None)


@dataclass(frozen=True)
class Table:
    place: Location
    schema: pa.Schema  # Integer types are kept, so that integer ids can be written back.
    key: str
    header: Header | None = None
    # The columns that the file's folders give, as in `label=1/`, and the value of each.
    partitions: Cells = field(default_factory=dict)

    @classmethod
    def open(cls, file: Location, key: str, partitions: Cells | None = None) -> "Table":
        """`key` is a column that the file should have. It identifies a CSV's header."""
        if format_of(file) is None:
            raise UserError(
                f"Can't read {file}: its name must end in {FORMATS}. "
                "All but the first may add .gz, .bz2, .zst or .lz4."
            )
        refuse_special_file(file)
        header = None
        with _reading(file):
            if format_of(file) == "parquet":
                with file.open() as stream:
                    reader = parquet.ParquetFile(stream)
                schema = reader.schema_arrow
                for name in _pandas_ranges(reader):
                    schema = schema.append(pa.field(name, pa.int64()))
            elif format_of(file) in ("json", "jsonl"):
                schema = _json_schema(file, key)
            else:
                header = find_header(file, key)
                schema = pa.schema((name, pa.string()) for name in header.names if name)
        try:
            added = {
                name: value
                for name, value in (partitions or {}).items()
                if not find_column(schema, name)
            }
            for name in added:
                schema = schema.append(pa.field(name, pa.string()))
            return cls(file, schema, find_column(schema, key) or key, header, added)
        except UserError as error:
            raise UserError(f"{file}: {error}") from error

    @property
    def files(self) -> tuple[Location, ...]:
        return (self.place,)

    def read(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """A column that the file lacks is null."""
        own = [find_column(self.schema, column) or column for column in columns]
        stored = set(self.schema.names) - set(self.partitions)
        constants = {name: self.partitions.get(name) for name in own if name not in stored}
        with _reading(self.place):
            if self.header:
                yield from batches(self._csv(self.header, own, constants), columns)
            elif format_of(self.place) == "parquet":
                for cells in self._parquet(own, constants):
                    yield pa.table(cells, names=columns)
            else:
                yield from batches(self._json(own, constants), columns)

    def class_names(self, column: str) -> dict[str, str]:
        """The label map that Hugging Face's `datasets` keeps inside a Parquet file."""
        info = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        names = info.get("features", {}).get(find_column(self.schema, column), {}).get("names", [])
        return {str(i): name for i, name in enumerate(names)}

    def _csv(self, header: Header, columns: list[str], constants: Cells) -> Iterator[Row]:
        index = {name: header.names.index(name) for name in columns if name not in constants}
        for row in csv_rows(self.place, header):
            yield [row[index[name]] if name in index else constants[name] for name in columns]

    def _json(self, columns: list[str], constants: Cells) -> Iterator[Row]:
        for row in json_rows(self.place, self.key):
            yield [json_text(row.get(name, constants.get(name))) for name in columns]

    def _parquet(self, columns: list[str], constants: Cells) -> Iterator[list[pa.Array]]:
        with self.place.open() as stream:
            reader = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            ranges = _pandas_ranges(reader)
            groups = map(reader.metadata.row_group, range(reader.num_row_groups))
            row_bytes = max((g.total_byte_size // max(g.num_rows, 1) for g in groups), default=0)
            size = min(BATCH_ROWS, BATCH_BYTES // (row_bytes + 1) + 1)
            stored = [name for name in dict.fromkeys(columns) if name not in {*ranges, *constants}]
            start = 0
            for block in reader.iter_batches(size, columns=stored):
                rows = slice(start, start + len(block))
                start = rows.stop
                cells = {name: block[name] for name in stored}
                for name in ranges.keys() & columns:
                    cells[name] = pa.array(ranges[name][rows])
                for name, value in constants.items():
                    cells[name] = pa.repeat(pa.scalar(value, pa.string()), len(block))
                yield [_as_text(cells[name]) for name in columns]


def batches(rows: Iterable[Row], columns: Sequence[str]) -> Iterator[pa.Table]:
    """The rows as tables of bounded size."""

    def table() -> pa.Table:
        return pa.table([pa.array(c, pa.string()) for c in zip(*batch, strict=True)], names=columns)

    batch: list[Row] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += len(row[0] or "")  # Code is read first, or alone.
        if len(batch) == BATCH_ROWS or size >= BATCH_BYTES:
            yield table()
            batch = []
            size = 0
    if batch:
        yield table()


@contextmanager
def _reading(file: Location) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Can't read {file}: {error}") from error


def _as_text(cells: pa.Array) -> pa.Array:
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    return cells.cast(pa.string())


def _pandas_ranges(file: parquet.ParquetFile) -> dict[str, range]:
    """pandas stores an evenly spaced index as its ends alone, even when that index is the id."""
    schema = file.schema_arrow
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(index, dict) and index["name"] not in (None, *schema.names)
    }
    # If rows were filtered after pandas wrote this metadata, the range no longer fits them.
    return {name: ids for name, ids in ranges.items() if len(ids) == file.metadata.num_rows}


def _json_schema(file: Location, key: str) -> pa.Schema:
    is_integer: dict[str, bool] = {}
    for row in islice(json_rows(file, key), BATCH_ROWS):
        for name, cell in row.items():
            is_integer[name] = is_integer.get(name, True) and type(cell) is int
    if not is_integer:
        raise UserError(f"{file} has no rows.")
    return pa.schema({name: pa.int64() if is_integer[name] else pa.string() for name in is_integer})
