"""Splits, shards and partitions, and where a corpus ends and a repository begins."""

import json
import os

import pandas as pd
import pytest

import kit
from codeprint.config import Data
from codeprint.corpus.audit.checks import audit_rows
from codeprint.corpus.raw import open_raw
from codeprint.corpus.sources import open_corpus, open_input
from codeprint.errors import UserError

SCRIPT = "print('hello')\n"


def tables(folder, *names):
    """The first has 40 rows, the second 39, and so on. A final slash gives class folders."""
    for i, name in enumerate(names):
        rows = kit.rows(40 - i, i, shares=(1, 1))
        if name.endswith("/"):
            files = {f"{name}{'ab'[row['label']]}/{row['id']}.py": row["code"] for row in rows}
            kit.plant(folder, files)
        elif name.endswith(".json"):
            kit.plant(folder, {name: json.dumps(rows, indent=1)})
        else:
            kit.write(folder / name, rows)
    return folder


def sizes(source):
    return {name: len(split) for name, split in open_raw(source).splits.items()}


@pytest.mark.parametrize(
    "names",
    [
        ("train_data.csv", "test_data.csv"),
        ("my-train.jsonl", "my-test.parquet"),
        ("data.train.csv", "data.test.csv"),
        ("TrainSet.csv", "TestSet.csv"),
        ("TRAININGDATA.csv", "testing data.csv"),
        ("corpus_train_v2.csv", "corpus_test_v2.csv"),
        ("train.csv", "humaneval_test.csv"),
        ("data/x_train.csv", "data/x_test.csv"),
        ("train_set_a/", "test_set_a/"),
        ("train.json", "test.json"),
        ("train.csv", "test.json"),
        ("train.csv", "test.csv", "train_old.csv", "test_copy.csv", "train.json"),
    ],
)
def test_a_split_is_read_however_its_word_is_set(tmp_path, names):
    assert sizes(tables(tmp_path, *names)) == {"train": 40, "test": 39}


def test_loosely_named_splits_may_have_shards_and_files_without_code(tmp_path):
    tables(tmp_path, "x_train_part1.csv", "x_train_part2.csv", "x_dev.csv")
    kit.write(tmp_path / "x_test_predictions.csv", [{"id": 1, "label": 0}])
    assert sizes(tmp_path) == {"train": 79, "validation": 38}


@pytest.mark.parametrize(
    "names",
    [
        ("contest.csv", "latest.csv", "constraints.csv", "devices.csv", "interval.csv"),
        ("go_train.csv", "java_train.csv", "extra.csv"),
        ("human_eval.csv", "mbpp.csv"),
    ],
)
def test_other_names_are_shards(tmp_path, names):
    assert sizes(tables(tmp_path, *names)) == {"all": sum(range(40, 40 - len(names), -1))}


@pytest.mark.parametrize(
    "names",
    [
        ("data.csv", "test.csv"),
        ("train_v1.csv", "train_v2.csv", "test_v1.csv"),
        ("train_fold_1.csv", "train_fold_2.csv", "val_fold_1.csv"),
        ("train_data.csv", "eval_data.csv"),
        ("train_data.csv", "held_out.csv"),
        ("trainval.csv", "test.csv"),
        ("xtrain.csv", "xtest.csv"),
        ("train/train.csv", "train/test.csv"),
        ("go_train/", "java_train/", "go_test/"),
        ("human/train/", "human/test/", "gpt/train/", "gpt/test/"),
        ("split=dev/a.csv", "split=test/a.csv"),
    ],
)
def test_unclear_splits_are_refused_and_never_pooled(tmp_path, names):
    with pytest.raises(UserError, match="seem to belong to different splits"):
        open_raw(tables(tmp_path, *names))


@pytest.mark.parametrize(
    ("names", "scripts"),
    [
        (("train.csv", "test.csv"), ["load.py", "scripts/plot.py"]),
        (("data/train-0.parquet", "data/test-0.parquet"), ["loader.py"]),
        (("train/0.jsonl", "test/0.jsonl"), ["train/make.sh"]),
        (("train/", "test/"), ["load.py"]),
        (("split=train/0.csv", "split=test/0.csv"), ["load.py"]),
    ],
)
def test_a_corpus_with_a_script_stands_for_its_test_split(tmp_path, names, scripts):
    kit.plant(tables(tmp_path, *names), dict.fromkeys(scripts, SCRIPT))
    assert len(open_input(tmp_path, labelled=False)) == 39


@pytest.mark.parametrize(
    ("names", "sources"),
    [
        ((), ["train/fit.py", "test/test_fit.py"]),
        ((), ["train/models/net.py"]),
        ((), ["train/models/net.py", "train/data/load.py", "main.py"]),
        ((), ["train/models/__init__.py", "train/data/load.py"]),
        ((), ["train/a/x.py", "train/b/y.py", "test/a/test_x.py", "setup.py"]),
        ((), ["train_a/x/1.py", "train_b/y/2.py", "test_a/z/3.py"]),
        (("data/train.csv", "data/test.csv"), ["src/app.py", "main.py"]),
        (("train.csv", "test.csv"), [f"module{i}.py" for i in range(6)]),
        (("samples.csv", "test.csv"), ["main.py"]),
    ],
)
def test_a_repository_with_something_named_train_is_a_repository(tmp_path, names, sources):
    kit.plant(tables(tmp_path, *names), dict.fromkeys(sources, SCRIPT))
    assert sorted(open_input(tmp_path, labelled=False).ids.to_pylist()) == sorted(sources)


@pytest.mark.parametrize("columns", [["language"], ["label", "language"]])
def test_hive_partitions_are_read_with_their_columns(tmp_path, columns):
    frame = pd.DataFrame(kit.rows(60)).assign(language=["C/C++", "Go", None] * 20)
    frame.to_parquet(tmp_path / "all", partition_cols=columns)
    split = open_input(tmp_path / "all", labelled=True)
    languages = split.rows.column("language").to_pylist()
    found = zip(split.ids.to_pylist(), split.texts(), split.labels.to_pylist(), strict=True)
    assert sorted(found) == [(row["id"], row["code"], str(row["label"])) for row in kit.rows(60)]
    assert languages == [["C/C++", "Go", None][(id - 1000) % 3] for id in split.ids.to_pylist()]
    corpus = open_corpus(tmp_path / "all", Data(group_column="language", held_out=("Go",)))
    assert corpus.held_out == ("Go",)


@pytest.mark.parametrize("columns", [["split", "label"], ["label", "split"]])
def test_a_partition_column_may_give_the_splits(tmp_path, columns):
    frame = pd.DataFrame(kit.rows(60)).assign(split=["train"] * 40 + ["dev"] * 12 + ["test"] * 8)
    frame.to_parquet(tmp_path / "all", partition_cols=columns)
    assert sizes(tmp_path / "all") == {"train": 40, "validation": 12, "test": 8}
    assert sorted(open_input(tmp_path / "all", labelled=False).ids.to_pylist()) == [
        *range(1052, 1060)
    ]


def test_a_partition_value_that_only_contains_a_splits_word_is_no_split(tmp_path):
    tables(tmp_path, "repo=train-tools/0.csv", "repo=test-kit/0.csv", "repo=web/0.csv")
    assert sizes(tmp_path) == {"all": 117}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_shards_may_differ_only_in_columns_that_nothing_needs(tmp_path, suffix):
    rows = kit.rows(40, shares=(1, 1))
    kit.write(tmp_path / f"0.{suffix}", [row | {"stars": 3} for row in rows[:20]])
    authors = [row | {"generator": ["gpt", "human"][row["label"]]} for row in rows[20:]]
    kit.write(tmp_path / f"1.{suffix}", authors)
    raw = open_raw(tmp_path)
    assert raw.first_split.rows.column("stars").to_pylist() == ["3"] * 20 + [None] * 20
    assert "generator" in audit_rows(raw).errors[0]
    with pytest.raises(UserError, match=rf"0.{suffix} has the column 'stars', but .*1.{suffix}"):
        open_raw(tmp_path, Data(group_column="stars"))
    kit.write(tmp_path / f"2.{suffix}", [{"id": 1, "code": "x", "target": 0}])
    with pytest.raises(UserError, match=rf"column 'label', but .*2.{suffix} has only .*'target'"):
        open_raw(tmp_path)


def test_json_files_are_shards_only_if_they_hold_rows(tmp_path):
    metadata = {
        "id_to_label.json": '{"0": "human", "1": "machine"}',
        "dataset_info.json": json.dumps({"features": {"code": {"dtype": "string"}}}, indent=1),
        "package.json": '{"name": "corpus"}',
        "classes.json": '["human", "machine"]',
        "authors.json": '[{"id": 1, "name": "Ada"}]',
    }
    kit.plant(tables(tmp_path, "a.json", "b.json"), metadata)
    assert sizes(tmp_path) == {"all": 79}
    (tmp_path / "b.json").write_text((tmp_path / "b.json").read_text()[:-20])
    with pytest.raises(UserError, match=r"b.json is not valid JSON"):
        open_raw(tmp_path)
    assert sizes(tables(tmp_path, "a.csv")) == {"all": 40}


@pytest.mark.parametrize(
    ("text", "message"), [('{"code": "cut', "not valid JSON"), ('[{"text": "x"}]', "has only")]
)
def test_a_faulty_json_shard_is_not_taken_for_metadata(tmp_path, text, message):
    kit.plant(tables(tmp_path, "part-0.json"), {"part-1.json": text})
    with pytest.raises(UserError, match=f"part-1.json.*{message}"):
        open_raw(tmp_path)


@pytest.mark.parametrize(
    ("special", "source"),
    [
        ("pipe.csv", "pipe.csv"),
        ("pipe.py", "pipe.py"),
        ("shards/1.csv", "shards"),
        ("corpus/test.json", "corpus"),
        ("corpus/id_to_label.json", "corpus"),
        ("repository/.gitignore", "repository"),
    ],
)
@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to(os.devnull)])
def test_a_pipe_or_a_device_is_refused(tmp_path, special, source, make):
    kit.plant(tables(tmp_path, "shards/0.csv", "corpus/train.csv"), {"repository/a.py": SCRIPT})
    make(tmp_path / special)
    with pytest.raises(UserError, match=f"{special} is a pipe, a socket or a device"):
        open_input(tmp_path / source, labelled=False)
