"""The rows of CSV, TSV and JSON Lines files, as people and spreadsheets save them.

Python's CSV reader is used for its strict mode. Arrow's is quicker, but reads a file that was cut
short inside a quoted cell, or whose quotes are escaped with backslashes, without a word.
"""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from codeprint.errors import UserError
from codeprint.storage import Location

ROW_BYTES = 16 << 20  # The most code in one row.
LIMIT = f"the limit of {ROW_BYTES >> 20} MiB for one row"
DELIMITERS = ",;\t|"
TITLE_LINES = 20
USUAL_NAMES = {"id", "code", "label"}


@dataclass(frozen=True)
class Header:
    lines: int  # Down to the header itself.
    delimiter: str
    names: tuple[str, ...]
    spaced: bool = False  # The file is typed with a space after each delimiter.


def find_header(file: Location, key: str) -> Header:
    """The first line that names the column `key`, below any title. Failing that, the first line."""
    head = [line[:100_000] for line in islice(_lines(file), TITLE_LINES)]
    rows = {mark: [_names(line, mark) for line in head] for mark in DELIMITERS}
    for number in range(len(head)):
        for mark in sorted(DELIMITERS, key=lambda mark: -len(rows[mark][number])):
            names = rows[mark][number]
            # Below a line as full as itself, this may be data that happens to say `key`.
            titled = all(_filled(row) < max(_filled(names), 2) for row in rows[mark][:number])
            said = set(map(str.lower, names))
            if key.lower() in said and (titled or len(said & USUAL_NAMES) > 1):
                below: list[str] = next(filter(None, _reader(head[number + 1 :], mark)), [])
                others = [c for n, c in zip(names, below, strict=False) if n.lower() != key.lower()]
                padded = f"{mark} " in head[number] and any(c.startswith(" ") for c in others)
                spaced = padded and names[0].lower() != key.lower()  # No padding before the first.
                return Header(number + 1, mark, names, spaced)
    for number, line in enumerate(head):
        if line.strip():
            mark = max(DELIMITERS, key=lambda mark: len(rows[mark][number]))
            return Header(number + 1, mark, rows[mark][number])
    raise UserError(f"{file} has no rows.")


def csv_rows(file: Location, header: Header) -> Iterator[list[str]]:
    """Each row has a cell for every named column."""
    lines: Iterable[str] = islice(_lines(file), header.lines, None)
    if header.spaced:
        lines = _without_indents(file, header, lines)
    reader = _reader(lines, header.delimiter, skipinitialspace=header.spaced, strict=True)
    width = max(place for place, name in enumerate(header.names, 1) if name)
    line = header.lines + 1
    try:
        for row in reader:
            # In a file of one column, "" is a row of empty code.
            blank = not row or (_filled(header.names) > 1 and not any(map(str.strip, row)))
            header_again = width > 1 and tuple(row) == header.names  # Files joined end to end.
            if not (blank or header_again):
                if len(row) < width or any(map(str.strip, row[width:])):
                    raise csv.Error(f"the header has {width} cells, and this row {len(row)}")
                yield row
            line = header.lines + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise UserError(f"{file}, line {line}: a cell is over {LIMIT}.") from error
        raise UserError(
            f"{file}, line {line}: {error}. A cell that holds {header.delimiter!r}, a line break "
            "or a quote must stand between quotes, with its own quotes doubled."
        ) from error


def json_rows(file: Location, key: str) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(_lines(file), 1):
        if line.isspace():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"{file}, line {number} is not valid JSON ({getattr(error, 'msg', error)}). "
                "Each line must hold one whole object."
            ) from error
        if not isinstance(row, dict):
            raise UserError(f"{file}, line {number} is not a JSON object.")
        if isinstance(row.get(key), list | dict):
            raise UserError(f"{file}, line {number}: {key!r} holds a list or an object, not text.")
        yield row


def json_text(value: Any) -> str | None:
    if value is None or value != value:  # Python writes a missing number as NaN.
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str):
        return json.dumps(value)
    # JSON can hold a lone surrogate, which UTF-8 can't. It stays as its escape, such as \ud83d.
    return value if value.isascii() else value.encode(errors="backslashreplace").decode()


def _lines(file: Location) -> Iterator[str]:
    longest, number = 6 * ROW_BYTES, 0  # JSON's escapes take up to 6 characters for a byte.
    stream = file.system.open_input_stream(file.path)  # It decompresses by the suffix.
    with io.TextIOWrapper(stream, "utf-8-sig", newline="") as text:
        try:
            while line := text.readline(longest):
                number += 1
                if len(line) == longest:
                    raise UserError(f"{file}, line {number} is over {LIMIT}.")
                yield line
        except UnicodeDecodeError as error:
            number += error.object.count(b"\n", 0, error.start) + 1
            raise UserError(
                f"{file}, line {number} is not UTF-8. Save the file as UTF-8."
            ) from error


def _without_indents(file: Location, header: Header, lines: Iterable[str]) -> Iterator[str]:
    """The reader drops every space after a delimiter, and only the first is surely not code."""
    for number, line in enumerate(lines, header.lines + 1):
        if f"{header.delimiter}  " in line:
            raise UserError(
                f"{file}, line {number}: the spaces after {header.delimiter!r} may be padding or "
                "code. Save the file without spaces between its cells."
            )
        yield line


def _reader(lines: Iterable[str], delimiter: str, **options: Any) -> Any:
    csv.field_size_limit(max(ROW_BYTES, csv.field_size_limit()))
    return csv.reader(lines, delimiter=delimiter, **options)


def _names(line: str, delimiter: str) -> tuple[str, ...]:
    return tuple(cell.strip() for cell in next(_reader([line], delimiter, skipinitialspace=True)))


def _filled(cells: tuple[str, ...]) -> int:
    return sum(map(bool, cells))
