"""Writes predictions. CSV is the submission format, and the others keep every column."""

import csv
import io
import json
from collections.abc import Iterable
from itertools import chain

import pyarrow as pa
from pyarrow import parquet

from codeprint.corpus.tables import format_of
from codeprint.errors import UserError
from codeprint.storage import Location


def check_format(file: Location) -> None:
    if format_of(file) not in ("csv", "parquet", "jsonl"):
        raise UserError(f"Can't write {file}: its name must end in .csv, .parquet or .jsonl.")


def write_predictions(file: Location, tables: Iterable[pa.Table]) -> None:
    """The first two columns are the id and the label."""
    rest = iter(tables)
    first = next(rest)
    with file.create() as stream:
        if format_of(file) == "parquet":
            with parquet.ParquetWriter(stream, first.schema) as writer:
                for table in chain([first], rest):
                    writer.write_table(table)
            return
        for table in chain([first], rest):
            text = io.StringIO()
            if format_of(file) == "jsonl":
                text.writelines(json.dumps(row) + "\n" for row in table.to_pylist())
            else:
                header = [table.column_names[:2]] if table is first else []
                rows = zip(table[0].to_pylist(), table[1].to_pylist(), strict=True)
                csv.writer(text, lineterminator="\n").writerows(chain(header, rows))
            stream.write(text.getvalue().encode())
