import json
import os

import pyarrow as pa
import pytest
from pyarrow import parquet

import kit
from codeprint.config import Data
from codeprint.corpus.sources import open_corpus, open_input
from codeprint.errors import UserError
from codeprint.inference.outputs import write_predictions
from codeprint.stages.evaluate import evaluate
from codeprint.storage import Location

AWKWARD = ['a, "b"\n\tc\r\n', "  NA  ", "null", "007", "π = '😀'\n\n", ""]


def code_of(split):
    return split.rows.column(split.code_column).to_pylist()


def test_every_format_gives_the_same_corpus(tmp_path):
    rows = kit.rows(60)
    for row, code in zip(rows, AWKWARD, strict=False):
        row["code"] = code
    files = [kit.write(tmp_path / f"a.{s}", rows) for s in ("parquet", "csv", "tsv", "jsonl")]
    assert len({open_corpus(file, Data()).fingerprint for file in files}) == 1
    for file in files:
        assert code_of(open_input(file, Data(), labelled=False)) == [row["code"] for row in rows]


def test_a_large_csv_with_newlines_in_its_cells_is_read_whole(tmp_path):
    rows = [{"code": f'x = "{i}",\n' * 20_000, "label": i % 2} for i in range(200)]
    rows[77]["code"] = "y\n" * 2_500_000
    split = open_input(kit.write(tmp_path / "large.csv", rows), Data(), labelled=True)
    assert code_of(split) == [row["code"] for row in rows]


def test_a_link_is_read_by_its_own_name(tmp_path):
    kit.write(tmp_path / "a.parquet", kit.rows(5))
    (tmp_path / "link.parquet").symlink_to((tmp_path / "a.parquet").rename(tmp_path / "blob"))
    assert len(open_input(str(tmp_path / "link.parquet"), Data(), labelled=True)) == 5


def test_a_lone_surrogate_stays_as_its_escape(tmp_path):
    file = kit.write(tmp_path / "a.jsonl", [{"code": "s = '\ud83d'"}])
    assert code_of(open_input(file, Data(), labelled=False)) == ["s = '\\ud83d'"]


def test_a_lone_file_gets_a_seeded_stratified_split(tmp_path):
    labels = ["human"] * 100 + ["model"] * 30 + ["rare"]
    rows = [{"id": f"{i:03}", "code": f"x = {i}", "label": v} for i, v in enumerate(labels)]
    file = kit.write(tmp_path / "a.csv", rows)
    corpus = open_corpus(file, Data())
    splits = (corpus.train, corpus.validation, corpus.test)
    assert [s.labels.to_pylist().count("model") for s in splits] == [24, 3, 3]
    assert sorted(i for s in splits for i in s.ids.to_pylist()) == [row["id"] for row in rows]
    assert "rare" in corpus.train.labels.to_pylist()
    assert code_of(corpus.test) == [f"x = {int(i)}" for i in corpus.test.ids.to_pylist()]
    assert open_corpus(file, Data()).fingerprint == corpus.fingerprint
    assert open_corpus(file, Data(seed=1)).fingerprint != corpus.fingerprint


def test_the_test_split_has_no_part_in_the_fingerprint(tmp_path):
    def fingerprint(**seeds):
        for name in ("train", "validation", "test"):
            kit.write(tmp_path / f"{name}.parquet", kit.rows(50, seeds.get(name, 0)))
        return open_corpus(str(tmp_path), Data()).fingerprint

    assert fingerprint() == fingerprint(test=1) != fingerprint(validation=1) != fingerprint(train=1)


def test_a_kaggle_download_has_a_labelled_sample_and_a_submission(tmp_path):
    folder = tmp_path / "Task_B"
    for name, count in (("train", 90), ("validation", 40), ("test_sample", 30)):
        kit.write(folder / f"{name}.parquet", kit.rows(count))
    kit.write(folder / "test.parquet", [{"ID": 2 + 5 * i, "code": "x"} for i in range(20)])
    corpus = open_corpus(str(folder), Data())
    assert [len(s) for s in (corpus.train, corpus.test, corpus.submission)] == [90, 30, 20]
    assert corpus.labels.names == ("human", "deepseek", "qwen")
    assert (corpus.submission.id_column, corpus.submission.ids[1].as_py()) == ("ID", 7)
    with pytest.raises(UserError, match="Name the one to predict"):
        open_input(str(folder), Data(), labelled=False)


@pytest.mark.parametrize(("task", "train"), [("a", "training_set_1"), ("b", "training_set")])
def test_the_official_data_loads_from_the_hubs_cache(tmp_path, task, train):
    cache, commit = tmp_path / "hub/datasets--DaniilOr--SemEval-2026-Task13", "0" * 40
    for name in (train, "validation_set", "test_set_sample"):
        rows = [{"code": row["code"], "label": row["label"]} for row in kit.rows(30, shares=(1, 1))]
        kit.write(cache / f"snapshots/{commit}/task_{task}/task_{task}_{name}.parquet", rows)
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text(commit)
    called = kit.write(tmp_path / "p.csv", [{"id": i, **row} for i, row in enumerate(rows)])
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    done = kit.run_command("evaluate", called, f"semeval:{task.upper()}", "--json", env=offline)
    assert json.loads(done.stdout)["macro_f1"] == 1


def test_a_folder_as_the_hub_lays_it_out(tmp_path):
    features = {"info": {"features": {"label": {"names": ["human", "gpt", "qwen"]}}}}
    for seed, name in enumerate(["train-00000-of-00002-9f", "train-00001-of-00002-a1", "test"]):
        rows = [row | ({"label": -1} if name == "test" else {}) for row in kit.rows(100, seed)]
        table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps(features)})
        (tmp_path / "data").mkdir(exist_ok=True)
        parquet.write_table(table, tmp_path / f"data/{name}.parquet")
    corpus = open_corpus(tmp_path)
    assert corpus.labels.names == ("human", "gpt", "qwen")
    assert sum(map(len, (corpus.train, corpus.validation, corpus.test))) == 200
    assert (len(corpus.submission), corpus.submission.labels) == (100, None)


def test_shards_are_one_table_and_a_fault_names_its_shard(tmp_path):
    rows = kit.rows(90)
    whole = open_corpus(kit.write(tmp_path / "whole.csv", rows))
    for i in range(3):
        kit.write(tmp_path / f"shards/part-{i}.csv", rows[30 * i : 30 * i + 30])
    (tmp_path / "shards/_SUCCESS").touch()
    assert open_corpus(tmp_path / "shards").fingerprint == whole.fingerprint
    kit.write(tmp_path / "shards/part-3.csv", [rows[0], rows[1] | {"label": ""}])
    with pytest.raises(UserError, match=r"part-3\.csv, row 2: 'label' is missing"):
        open_corpus(tmp_path / "shards")
    kit.write(tmp_path / "shards/part-3.jsonl", rows)
    with pytest.raises(UserError, match="may hold the same rows"):
        open_corpus(tmp_path / "shards")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "text,label\nx,0\n", "no code column.*data.code_column"),
        ("a.csv", "code\nx\n", "no label column"),
        ("a.csv", "code,label\nx,0\ny,\n", "row 2: 'label' is missing"),
        ("a.csv", "code,label\nx,0\ny,0\n", "two classes"),
        ("a.csv", "code,label\nx,0\ny,1\n", "too few rows"),
        ("a.csv", "code,label\nx,0,9\n", "line 2: the header has 2 cells, and this row 3"),
        ("a.csv", "code,label\n", "no rows"),
        ("a.csv", "", "no rows"),
        ("a.jsonl", '{"code": "x", "label": 0}\n{"label": 1}\n', "row 2: 'code' is missing"),
        ("a.jsonl", '{"code": "x", "label": 0}\n{"code"\n', "line 2 is not valid JSON"),
        ("a.parquet", "not parquet", "Can't read"),
        ("a.xlsx", "", "must end in"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        open_corpus(str(tmp_path / name), Data())


def test_a_validation_label_that_training_lacks_is_refused(tmp_path):
    kit.write(tmp_path / "train.csv", kit.rows(30, shares=(1, 1)))
    kit.write(tmp_path / "validation.csv", [{"code": "x", "label": 0}, {"code": "y", "label": 5}])
    with pytest.raises(UserError, match="row 2: no training row has the label '5'"):
        open_corpus(str(tmp_path), Data())


def test_evaluate_reads_back_ids_and_labels_that_a_csv_guards(tmp_path):
    ids, labels = ["=a.py", "'=a.py", "007", "-1"], ["@bot", "human", "human", "@bot"]
    write_predictions(Location.of(tmp_path / "p.csv"), [pa.table({"id": ids, "label": labels})])
    gold = [{"ID": id, "Label": label} for id, label in zip(ids, labels, strict=True)]
    assert evaluate(tmp_path / "p.csv", kit.write(tmp_path / "g.csv", gold[::-1]))["macro_f1"] == 1


def test_a_damaged_cache_of_duplicates_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEPRINT_RUNS", str(tmp_path / "runs"))
    file = kit.write(tmp_path / "a.csv", kit.rows(60))
    before = open_corpus(file).fingerprint
    [cached] = tmp_path.glob("runs/cache/duplicates-*")
    cached.write_bytes(cached.read_bytes()[:99])
    assert open_corpus(file).fingerprint == before
