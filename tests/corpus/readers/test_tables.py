"""Tables as people, spreadsheets and libraries save them."""

import csv
import io
import json
import re
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import kit
from codeprint.corpus.readers.delimited import ROW_BYTES
from codeprint.corpus.sources import open_input
from codeprint.errors import UserError

CLEAN = 'id,code,label\n007,"def f(a, b):\n\treturn ""a;b""\n",0\n008,"  é = 1",1\n009,,0\n'
SPACED = re.sub(r",(?! )", ", ", CLEAN)
ROWS = [("007", 'def f(a, b):\n\treturn "a;b"\n', "0"), ("008", "  é = 1", "1"), ("009", "", "0")]


def rows_in(file):
    split = open_input(file, labelled=True)
    columns = (split.ids, split.rows.column(split.code_column), split.labels)
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


def saved(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([("id", "code", "label"), *rows])
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + saved(ROWS),
        saved(ROWS, delimiter=";"),
        "sep=;\r\n" + saved(ROWS, delimiter=";"),
        saved(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL, lineterminator="\r"),
        "Code samples,,\nExported:,today,\n,,\n\n" + CLEAN + ",,\n\n  \n",
        "Sample,Sample,Answer\n" + CLEAN,
        SPACED,
        CLEAN.replace("id,code,label", " ID , Code ,LABEL "),
        CLEAN.replace("label\n", "label,,\n").replace(",1\n", ",1,,\n"),
        CLEAN.replace(",0\n", ", 0.0\n").replace("008", "id,code,label\n008"),
        CLEAN.replace("id,", ",id,").replace("\n00", "\n5,00"),
    ],
)
def test_a_saved_csv_reads_as_the_clean_one(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert rows_in(tmp_path / "a.csv") == ROWS


@settings(max_examples=60)
@given(
    st.lists(st.text(' \t\r\n,;|"\\code\0é\u2028', min_size=1), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
)
def test_any_code_arrives_exactly_as_written(texts, delimiter):
    rows = [(str(i), text, "0") for i, text in enumerate(texts)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.csv").write_bytes(saved(rows, delimiter=delimiter).encode())
        assert rows_in(Path(folder, "a.csv")) == rows


@pytest.mark.parametrize("name", ["a.csv.gz", "a.CSV.bz2", "a.jsonl.zst", "a.jsonl.lz4"])
def test_a_compressed_file_is_read_by_path_or_uri(tmp_path, name):
    records = [dict(zip(("id", "code", "label"), row, strict=True)) for row in ROWS]
    with pa.output_stream(str(tmp_path / name)) as stream:
        stream.write(("\r\n".join(map(json.dumps, records)) if "json" in name else CLEAN).encode())
    assert rows_in(tmp_path / name) == rows_in((tmp_path / name).as_uri()) == ROWS
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-12])
    with pytest.raises(UserError, match="Can't read"):
        rows_in(tmp_path / name)


@pytest.mark.parametrize(
    ("code", "label"),
    [
        (pa.large_string(), pa.uint8()),
        (pa.string_view(), pa.float32()),
        (pa.binary(), pa.dictionary(pa.int8(), pa.string())),
    ],
)
def test_parquet_may_have_any_string_or_number_type(tmp_path, code, label):
    ids, texts, labels = map(pa.array, zip(*ROWS, strict=True))
    table = pa.table({"id": ids, "code": texts.cast(code), "label": labels.cast(label)})
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    assert rows_in(tmp_path / "a.parquet") == ROWS


def test_a_pandas_index_is_the_id_only_under_that_name(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["old", "code", "label"])
    for index, ids in (
        (pd.RangeIndex(10, 40, 10, name="id"), [10, 20, 30]),
        (pd.Index([9, 4, 7], name="ID"), [9, 4, 7]),
        (pd.Index([9, 4, 7]), [0, 1, 2]),
    ):
        frame.set_index(index).to_parquet(tmp_path / "a.parquet")
        assert [row[0] for row in rows_in(tmp_path / "a.parquet")] == ids


def test_a_late_text_id_among_numbers_keeps_its_form(tmp_path):
    rows = [*kit.rows(1500), {"id": "007", "code": "x", "label": 0}]
    assert rows_in(kit.write(tmp_path / "a.jsonl", rows))[-1][0] == "007"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", CLEAN + '010,"cut short', "line 7: unexpected end of data"),
        ("a.csv", CLEAN + '010,"say \\"hi\\"",0\n', "line 7: .*quotes doubled"),
        ("a.csv", CLEAN + "010,f(a, b),0\n", "line 7: the header has 3 cells, and this row 4"),
        ("a.csv", CLEAN + "010,caf\udce9,0\n", "line 7 is not UTF-8"),
        ("a.csv", SPACED + "010,     x, 0\n", "line 7: .* may be padding or code"),
        ("a.csv", CLEAN + "010,x,NA\n", "row 4: 'label' is missing"),
        ("a.csv", CLEAN + ",x,0\n", "row 4: 'id' is missing"),
        ("a.csv", CLEAN + "010,x,?\n", "row 4: the label is '\\?', but most labels are ids"),
        ("a.csv", CLEAN + "Total,,1\n", "row 4 has no code, and looks like totals"),
        ("a.csv", "code,label\nx,human\ny,Human\n", "row 2: .* spelled 'human'"),
        ("a.csv", "code,label\n,0\n,0\n", "empty in every row"),
        ("a.csv", "text,label\ncode,0\ny,1\n", "no code column"),
        ("a.csv", "Code,CODE\nx,y\n", "could each be 'code'"),
        ("a.jsonl", '{"code": "x", "label": NaN}', "row 1: 'label' is missing"),
        ("a.jsonl", '{"code": ["x"], "label": 0}', "line 1: 'code' holds a list"),
        ("a.json", '[{"code": "x", "label": 0}, 7]', "row 2 is not a JSON object"),
        ("a.json", '{"code": {"0": "x"}, "label": {"0": 1}}', "an object of its own"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_name_the_row_and_the_cause(
    tmp_path, name, text, message
):
    (tmp_path / name).write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        rows_in(tmp_path / name)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_row_may_reach_the_limit_and_not_pass_it(tmp_path, suffix):
    def file(size):
        return kit.write(tmp_path / f"a.{suffix}", [{"code": "x"}, {"code": "y" * size}])

    assert open_input(file(ROW_BYTES), labelled=False).lengths.tolist() == [1, ROW_BYTES]
    with pytest.raises(UserError, match=r"(row 2|line 3).* over the limit of 16 MiB"):
        open_input(file(ROW_BYTES + 1), labelled=False)


@pytest.mark.parametrize("name", ["a.json", "a.JSON.gz"])
@pytest.mark.parametrize("layout", ["array", "indented", "lines"])
def test_a_json_file_holds_an_array_or_lines(tmp_path, name, layout):
    records = [dict(zip(("id", "code", "label"), row, strict=True)) for row in ROWS]
    texts = {
        "array": json.dumps(records),
        "indented": "\ufeff\r\n" + json.dumps(records, indent=2),
        "lines": "\n".join(map(json.dumps, records)),
    }
    with pa.output_stream(str(tmp_path / name)) as stream:
        stream.write(texts[layout].encode())
    assert rows_in(tmp_path / name) == ROWS
