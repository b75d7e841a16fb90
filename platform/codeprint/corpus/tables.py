"""Streams a Parquet, CSV, TSV or JSON Lines file as Arrow tables of text columns."""

import io
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import csv, parquet

from codeprint.errors import UserError
from codeprint.storage import Location

FORMATS = ("parquet", "csv", "tsv", "jsonl")
BATCH_ROWS = 1024
CSV_BLOCK_BYTES = 32 << 20  # A row must fit in one block.


def format_of(file: Location) -> str | None:
    suffix = file.name.lower().rpartition(".")[2]
    return suffix if suffix in FORMATS else None


def schema_of(file: Location) -> pa.Schema:
    """The file's columns, with integer types kept so that integer ids can be written back."""
    if format_of(file) is None:
        raise UserError(f"Can't read {file}: its name must end in .{', .'.join(FORMATS)}.")
    try:
        with file.open() as stream:
            if format_of(file) == "parquet":
                return parquet.read_schema(stream)
            if format_of(file) != "jsonl":
                return _csv_reader(file, stream, []).schema
            head = list(islice(_records(file, stream), BATCH_ROWS))
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Can't read {file}: {error}") from error
    if not head:
        raise UserError(f"{file} has no rows.")
    names = dict.fromkeys(name for record in head for name in record)
    whole = {name for name in names if all(type(record.get(name)) is int for record in head)}
    return pa.schema({name: pa.int64() if name in whole else pa.string() for name in names})


def read_table(file: Location, columns: Sequence[str]) -> Iterator[pa.Table]:
    as_text = pa.schema(dict.fromkeys(columns, pa.string()))
    try:
        with file.open() as stream:
            if format_of(file) == "jsonl":
                records = _records(file, stream)
                while batch := list(islice(records, BATCH_ROWS)):
                    cells = {c: [_text(record.get(c)) for record in batch] for c in columns}
                    yield pa.table(cells, as_text)
                return
            if format_of(file) == "parquet":
                reader = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                blocks = reader.iter_batches(BATCH_ROWS, columns=as_text.names)
            else:
                blocks = _csv_reader(file, stream, as_text.names)
            for block in blocks:
                yield pa.table(block).select(as_text.names).cast(as_text)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Can't read {file}: {error}") from error


def _csv_reader(file: Location, stream: pa.NativeFile, columns: list[str]) -> Any:
    delimiter = "\t" if format_of(file) == "tsv" else ","
    return csv.open_csv(
        stream,
        csv.ReadOptions(block_size=CSV_BLOCK_BYTES, use_threads=False),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        csv.ConvertOptions(default_column_type=pa.string(), include_columns=columns),
    )


def _records(file: Location, stream: pa.NativeFile) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(io.BufferedReader(stream), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError as error:
            raise UserError(f"{file}, line {number} is not valid JSON: {error}") from error
        if not isinstance(record, dict):
            raise UserError(f"{file}, line {number} is not a JSON object.")
        yield record


def _text(value: Any) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # JSON can hold a lone surrogate, which UTF-8 can't. It stays as its escape, such as \ud83d.
    text = value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="backslashreplace")
