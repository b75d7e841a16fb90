"""Writes predictions. CSV is the submission format, and the others keep every column."""

import json
from collections.abc import Iterable
from itertools import chain
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from codeprint.config import Data
from codeprint.corpus.readers.folders import corpus_around, holds_code_column, would_be_read
from codeprint.corpus.readers.trees import Tree
from codeprint.corpus.splits import Split
from codeprint.errors import UserError
from codeprint.storage import Location

# The start of a cell that a spreadsheet may run. It may follow apostrophes, so that a cell which
# already has one gets another, and `unguarded` can tell the two apart.
FORMULA = r"'*(?:\s*[=+@-]|[\t\r])"
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def check_format(file: Location) -> str:
    if (suffix := PurePath(file.name).suffix.lower()) not in (".csv", ".parquet", ".jsonl"):
        raise UserError(f"Can't write {file}: its name must end in .csv, .parquet or .jsonl.")
    return suffix


def check_apart_from_input(file: Location, split: Split) -> None:
    """Refuse an output that would replace the input's data, or later be read as a part of it."""
    target = file.resolved()
    inputs = [one.resolved() for one in split.rows.files]
    if target in inputs or file.is_folder():
        raise UserError(f"{file} is the input or a folder. Choose another --out.")
    if isinstance(split.rows.parts[0], Tree) and not split.folder:
        return  # Of a repository, only source files are read.
    data = Data(code_column=split.code_column)
    is_beside_input = any(target.parent == one.parent for one in inputs)
    # Predictions have no code, so a table that has is another split or shard.
    if is_beside_input and holds_code_column(file, split.code_column):
        raise UserError(f"{file} holds data beside the input. Choose another --out.")
    if split.folder and (is_beside_input or target.parent == split.folder.resolved()):
        raise UserError(f"{file} would lie among the data in {split.folder}. Choose another --out.")
    for corpus in (split.folder, corpus_around(split.rows.files[0], data)):
        if corpus and would_be_read(file, corpus, data):
            raise UserError(f"{file} would lie among the data in {corpus}. Choose another --out.")


def write_predictions(file: Location, tables: Iterable[pa.Table]) -> None:
    """The first two columns are the id and the label."""
    suffix = check_format(file)
    rest = iter(tables)
    first = next(rest)
    with file.create() as stream:
        if suffix == ".parquet":
            with parquet.ParquetWriter(stream, first.schema) as writer:
                for table in chain([first], rest):
                    writer.write_table(table)
        elif suffix == ".csv":
            header = pa.table({name: [name] for name in first.column_names[:2]})
            for table in chain([header, first], rest):
                lines = pc.binary_join_element_wise(_quoted(table[0]), _quoted(table[1]), ",")
                stream.write("".join(line + "\n" for line in lines.to_pylist()).encode())
        else:
            for table in chain([first], rest):
                stream.write("".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode())


def guarded(cells: pa.Array) -> pa.Array:
    """As text, with an apostrophe before each cell that a spreadsheet could take for a formula."""
    text = cells.cast(pa.string())
    formula = pc.match_substring_regex(text, f"^{FORMULA}")
    risky = pc.and_not(formula, pc.match_substring_regex(text, NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def unguarded(cells: pa.Array) -> pa.Array:
    """The inverse of `guarded`, for the cells of a CSV file of predictions."""
    text = cells.cast(pa.string())
    marked = pc.match_substring_regex(text, f"^'{FORMULA}")
    return pc.if_else(marked, pc.utf8_slice_codeunits(text, 1), text)


def _quoted(cells: pa.Array) -> pa.Array:
    """Arrow would quote every cell, and `csv` would not quote a semicolon or a return."""
    text = guarded(cells)
    inside = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'[",;\t\r\n]'), inside, text)
