"""The files that `predict` writes, without a model."""

import csv
import re
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kit
from codeprint.corpus.sources import open_input
from codeprint.errors import UserError
from codeprint.inference.outputs import check_apart_from_input, unguarded, write_predictions
from codeprint.inference.resuming import Shards
from codeprint.storage import Location

CELLS = st.lists(st.text("=+-@'\t\r\n ,;\"1e.aé", min_size=1, max_size=5), min_size=1)


def written(ids, labels, name="id"):
    with tempfile.TemporaryDirectory() as folder:
        table = pa.table({name: ids, "label": labels})
        write_predictions(Location.of(folder) / "out.csv", [table[:1], table[1:]])
        return Path(folder, "out.csv").read_bytes().decode()


def test_ordinary_ids_and_labels_are_written_as_they_are():
    ids = ["007", "-5", "+3", "-1.5e3", "a-b", "src/x.py", "o'k", "'quoted'"]
    assert written(ids, [-1] * 8, "ID") == "ID,label\n" + "".join(f"{i},-1\n" for i in ids)


def test_formulas_are_written_as_text():
    text = written(["=1+1", "-2+3", "x\r=A1"], ["@SUM(A1)", " +A1", "a;=B1"], "=id")
    assert text == "'=id,label\n'=1+1,'@SUM(A1)\n'-2+3,' +A1\n\"x\r=A1\",\"a;=B1\"\n"


@given(CELLS)
def test_no_cell_starts_a_formula_and_every_cell_can_be_had_back(cells):
    _, *rows = csv.reader(re.findall(r"[^\n]*\n", written(cells, cells[::-1])))
    ids, labels = zip(*rows, strict=True)
    for cell in ids + labels:
        if cell.lstrip().startswith(tuple("=+-@")) or cell[0] in "\t\r":
            float(cell)
    assert unguarded(pa.array(ids)).to_pylist() == cells
    assert unguarded(pa.array(labels)).to_pylist() == cells[::-1]


def test_a_compressed_name_is_refused(tmp_path):
    with pytest.raises(UserError, match="must end in"):
        write_predictions(Location.of(tmp_path / "out.csv.gz"), [])


def test_shards_keep_what_arrived_before_a_failure_and_stop_at_a_gap(tmp_path):
    def tables(start, stop):
        yield from (pa.table({"n": [n, n + 1]}) for n in range(start, stop, 2))
        raise KeyboardInterrupt

    shards = Shards(Location.of(tmp_path))
    for seconds, stop in ((60, 4), (0, 10)):
        with pytest.raises(KeyboardInterrupt):
            shards.add(tables(shards.rows(), stop), seconds)
    assert [table["n"].to_pylist() for table in shards] == [[0, 1, 2, 3], [4, 5], [6, 7], [8, 9]]
    sorted(tmp_path.iterdir())[2].unlink()
    assert shards.rows() == 6
    sorted(tmp_path.iterdir())[1].write_bytes(b"PAR1")
    assert shards.rows() == 4


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    names = ["corpus/train.csv", "corpus/test.csv", "shards/part-0.csv", "shards/part-1.csv"]
    names += [
        "deep/train/0.parquet",
        "deep/test/0.parquet",
        "hub/data/train.csv",
        "hub/data/test.csv",
    ]
    names += ["hive/split=train/0.parquet", "hive/split=test/0.parquet"]
    for seed, name in enumerate(names):
        kit.write(root / name, kit.rows(40, seed))
    kit.plant(root, {"repository/a.py": "x = 1", "corpus/answers.tsv": "id\tlabel\n"})
    (root / "link").symlink_to("corpus")
    return root


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("corpus", "corpus/train.csv"),
        ("corpus", "link/train.csv"),
        ("link", "corpus/validation.csv"),
        ("corpus/test.csv", "corpus/train.csv"),
        ("shards", "shards/predictions.csv"),
        ("shards/part-0.csv", "shards/part-1.csv"),
        ("deep", "deep/train/0.parquet"),
        ("deep", "deep/validation/new.parquet"),
        ("deep/test", "deep/train/0.parquet"),
        ("deep/test/0.parquet", "deep/train/0.parquet"),
        ("deep/test/0.parquet", "deep/test/answers.parquet"),
        ("corpus/test.csv", "corpus/validation.csv"),
        ("hive/split=test", "hive/split=train/0.parquet"),
        ("hub", "hub/data/train.csv"),
    ],
)
def test_no_output_replaces_or_joins_the_inputs_data(inputs, source, out):
    split = open_input(inputs / source, labelled=False)
    with pytest.raises(UserError, match="Choose another --out"):
        check_apart_from_input(Location.of(inputs / out), split)


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("corpus", "corpus/runs/answers.csv"),
        ("corpus", "corpus-answers.csv"),
        ("corpus", "corpus/test_run/answers.csv"),
        ("corpus/test.csv", "corpus/test_predictions.csv"),
        ("corpus/test.csv", "corpus/submission.csv"),
        ("corpus/test.csv", "corpus/answers.tsv"),
        ("repository", "repository/verdicts.csv"),
    ],
)
def test_an_output_may_lie_where_nothing_would_read_it(inputs, source, out):
    split = open_input(inputs / source, labelled=False)
    assert check_apart_from_input(Location.of(inputs / out), split) is None
