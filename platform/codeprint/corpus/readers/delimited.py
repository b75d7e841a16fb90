"""The rows of CSV, TSV, JSON and JSON Lines files, as people and spreadsheets save them.

Python's CSV reader is used for its strict mode. Arrow's is quicker, but silently accepts a file
that was cut short inside a quoted cell, or whose quotes are escaped with backslashes.
"""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pyarrow import fs

from codeprint.errors import UserError
from codeprint.storage import Location

ROW_BYTES = 16 << 20  # The most code in one row.
LIMIT = f"the limit of {ROW_BYTES >> 20} MiB for one row"
DELIMITERS = ",;\t|"
TITLE_LINES = 20
USUAL_NAMES = {"id", "code", "label"}


@dataclass(frozen=True)
class Header:
    lines: int  # How many lines precede the first row, the header included.
    delimiter: str
    names: tuple[str, ...]
    spaced: bool = False  # The file is typed with a space after each delimiter.


def find_header(file: Location, key: str) -> Header:
    """The first line that names the column `key`, below any title. Failing that, the first line."""
    head = [line[:100_000] for line in islice(_lines(file), TITLE_LINES)]
    rows = {delimiter: [_names(line, delimiter) for line in head] for delimiter in DELIMITERS}

    def likeliest_delimiters(number: int) -> list[str]:
        return sorted(DELIMITERS, key=lambda delimiter: -len(rows[delimiter][number]))

    for number in range(len(head)):
        for delimiter in likeliest_delimiters(number):
            names = rows[delimiter][number]
            if _is_header(names, rows[delimiter][:number], key):
                spaced = _is_spaced(head[number:], delimiter, names, key)
                return Header(number + 1, delimiter, names, spaced)
    for number, line in enumerate(head):
        if line.strip():
            delimiter = likeliest_delimiters(number)[0]
            return Header(number + 1, delimiter, rows[delimiter][number])
    raise UserError(f"{file} has no rows.")


def _is_header(names: tuple[str, ...], above: list[tuple[str, ...]], key: str) -> bool:
    lowered = {name.lower() for name in names}
    # Below a line with as many cells as itself, this may be a row in which a cell says `key`.
    only_titles_above = all(_filled(row) < max(_filled(names), 2) for row in above)
    return key.lower() in lowered and (only_titles_above or len(lowered & USUAL_NAMES) > 1)


def _is_spaced(lines: list[str], delimiter: str, names: tuple[str, ...], key: str) -> bool:
    """Whether the header, which is the first of `lines`, and the first row pad their cells."""
    if names[0].lower() == key.lower():  # No delimiter precedes the first cell.
        return False
    first_row: list[str] = next(filter(None, _reader(lines[1:], delimiter)), [])
    cells = zip(names, first_row, strict=False)
    others = [cell for name, cell in cells if name.lower() != key.lower()]
    return f"{delimiter} " in lines[0] and any(cell.startswith(" ") for cell in others)


def csv_rows(file: Location, header: Header) -> Iterator[list[str]]:
    """Each row has a cell for every named column."""
    lines: Iterable[str] = islice(_lines(file), header.lines, None)
    if header.spaced:
        lines = _refuse_indents(file, header, lines)
    reader = _reader(lines, header.delimiter, skipinitialspace=header.spaced, strict=True)
    width = max(number for number, name in enumerate(header.names, 1) if name)
    line = header.lines + 1
    try:
        for row in reader:
            # In a file of one column, "" is a row of empty code.
            is_blank = not row or (_filled(header.names) > 1 and not any(map(str.strip, row)))
            repeats_header = width > 1 and tuple(row) == header.names  # As in concatenated files.
            if not (is_blank or repeats_header):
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
    """The objects of a JSON array, or of a file with one on each line."""
    is_array = ".jsonl" not in file.name.lower() and _start(file).startswith("[")
    for where, row in _array_items(file) if is_array else _json_lines(file):
        if not isinstance(row, dict):
            raise UserError(f"{file}, {where} is not a JSON object.")
        if isinstance(row.get(key), list | dict):
            raise UserError(
                f"{file}, {where}: {key!r} holds a list or an object, not text. "
                "Each row must be an object of its own."
            )
        yield row


def holds_json_rows(file: Location, key: str) -> bool:
    """Whether the file starts as an array of objects, or with a line that is a row with `key`."""
    try:
        start = _start(file)
        if start.startswith("["):
            return bool(re.match(r"\[\s*\{", start))
    except (UserError, OSError):
        return True  # Reading it as a table will report the fault.
    try:
        _, row = next(_json_lines(file), ("", None))
    except UserError:
        return False
    return isinstance(row, dict) and key.lower() in map(str.lower, row)


def _start(file: Location) -> str:
    with _text(file, errors="replace") as text:
        return text.read(4096).lstrip()


def _array_items(file: Location) -> Iterator[tuple[str, Any]]:
    try:
        with _text(file) as text:
            items = json.load(text)
    except (UnicodeDecodeError, json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON in UTF-8: {error}.") from error
    return ((f"row {number}", item) for number, item in enumerate(items, 1))


def _json_lines(file: Location) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(_lines(file), 1):
        if line.isspace():
            continue
        try:
            yield f"line {number}", json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"{file}, line {number} is not valid JSON ({getattr(error, 'msg', error)}). "
                "Each line must hold one whole object, unless a .json file is one array of them."
            ) from error


def json_text(value: Any) -> str | None:
    if value is None or value != value:  # Python writes a missing number as NaN.
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str):
        return json.dumps(value)
    # JSON can hold a lone surrogate, which UTF-8 can't. It stays as its escape, such as \ud83d.
    return value if value.isascii() else value.encode(errors="backslashreplace").decode()


def refuse_special_file(file: Location) -> None:
    """Opening a pipe can block for ever, and a corpus is read more than once."""
    if file.system.get_file_info(file.path).type == fs.FileType.Unknown:
        raise UserError(
            f"{file} is a pipe, a socket or a device. Save its contents as a regular file."
        )


def _text(file: Location, errors: str = "strict") -> io.TextIOWrapper:
    refuse_special_file(file)
    stream = file.system.open_input_stream(file.path)  # It decompresses by the suffix.
    return io.TextIOWrapper(stream, "utf-8-sig", errors, newline="")


def _lines(file: Location) -> Iterator[str]:
    longest = 6 * ROW_BYTES  # JSON's escapes take up to 6 characters for a byte.
    number = 0
    with _text(file) as text:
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


def _refuse_indents(file: Location, header: Header, lines: Iterable[str]) -> Iterator[str]:
    """Refuse two spaces after a delimiter: the reader would drop both, and one may be code."""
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
    return len(cells) - cells.count("")
