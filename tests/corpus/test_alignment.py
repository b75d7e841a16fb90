"""Wherever the labels of two files meet, equal labels mean the same class."""

import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import kit
from codeprint.corpus.alignment import FileLabels, align
from codeprint.corpus.audit.checks import audit_rows
from codeprint.corpus.raw import open_raw
from codeprint.corpus.sources import open_corpus
from codeprint.errors import UserError
from codeprint.stages.evaluate import evaluate

TRUTH = ["human", "gpt", "human", "qwen"] * 10
USUAL, OTHER = ["human", "gpt", "qwen"], ["qwen", "human", "gpt"]


def labelled(file, labels, **columns):
    rows = kit.rows(len(labels), seed=file.name)
    for i, row in enumerate(rows):
        row |= {"label": labels[i]} | {name: cells[i] for name, cells in columns.items()}
    return kit.write(file, rows)


def ids_in(order, truth=TRUTH):
    return [order.index(name) for name in truth]


def named(file, order, truth=TRUTH):
    """As Hugging Face's `datasets` stores a ClassLabel."""
    table = parquet.read_table(labelled(file, ids_in(order, truth)))
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": order}}}}
    parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(features)}), file)
    return file


def write_map(folder, order):
    (folder / "id_to_label.json").write_text(json.dumps(dict(enumerate(order))))


def names_in(source, split):
    raw = open_raw(source)
    return [raw.label_map.get(label, label) for label in raw.splits[split].labels.to_pylist()]


def test_each_split_and_shard_has_its_own_class_order(tmp_path):
    named(tmp_path / "train-0.parquet", USUAL)
    named(tmp_path / "train-1.parquet", ["qwen", "gpt"], ["gpt", "qwen"])
    named(tmp_path / "validation.parquet", OTHER)
    named(tmp_path / "test.parquet", ["claude", "human"], ["human", "claude"])
    assert open_corpus(tmp_path).labels.names == tuple(USUAL)
    assert names_in(tmp_path, "train") == [*TRUTH, "gpt", "qwen"]
    assert names_in(tmp_path, "validation") == TRUTH
    assert audit_rows(open_raw(tmp_path)).splits["test"]["classes"] == {
        "human": 1,
        "gpt": 0,
        "qwen": 0,
        "claude": 1,
    }


@settings(max_examples=100)
@given(st.data(), st.booleans())
def test_any_mix_of_orders_and_names_keeps_every_rows_class(data, has_map):
    files, truths = [], []
    for i in range(data.draw(st.integers(1, 4))):
        order = data.draw(st.permutations("abcde"))[: data.draw(st.integers(2, 5))]
        truths.append(data.draw(st.lists(st.sampled_from(order), min_size=1, max_size=6)))
        if data.draw(st.booleans()):
            ids = pa.array([str(order.index(name)) for name in truths[-1]])
            files.append(FileLabels(str(i), ids, {str(i): name for i, name in enumerate(order)}))
        else:
            truths[-1] = list("abcde")
            files.append(FileLabels(str(i), pa.array(truths[-1])))
    if has_map:
        files.append(FileLabels("bare", pa.array(list("01234"))))
        truths.append(list("abcde"))
    aligned, names = align(files, dict(zip("01234", "abcde", strict=True)) if has_map else {})
    assert [[names.get(label, label) for label in one.to_pylist()] for one in aligned] == truths
    assert len(pa.concat_arrays(aligned).unique()) == len(set().union(*truths))


def test_a_map_numbers_the_files_that_have_their_own_names(tmp_path):
    named(tmp_path / "train.parquet", OTHER)
    labelled(tmp_path / "test.csv", ids_in(USUAL))
    write_map(tmp_path, USUAL)
    assert names_in(tmp_path, "train") == names_in(tmp_path, "test") == TRUTH


def test_a_map_renames_classes_but_does_not_silently_reorder_them(tmp_path):
    named(tmp_path / "train.parquet", USUAL)
    named(tmp_path / "test.parquet", OTHER)
    write_map(tmp_path, ["human", "openai", "alibaba"])
    assert names_in(tmp_path, "test")[:4] == ["human", "openai", "human", "alibaba"]
    write_map(tmp_path, ["gpt", "qwen", "human"])
    with pytest.raises(UserError, match=r"train.parquet names .* id_to_label.json says"):
        open_corpus(tmp_path)


@pytest.mark.parametrize(("with_ids", "with_names"), [("train", "test"), ("test", "train")])
def test_a_split_of_ids_beside_one_of_names(tmp_path, with_ids, with_names):
    labelled(tmp_path / f"{with_ids}.csv", ids_in(OTHER))
    labelled(tmp_path / f"{with_names}.csv", TRUTH)
    with pytest.raises(UserError, match="Both must use ids, or both names"):
        open_corpus(tmp_path)
    write_map(tmp_path, OTHER)
    splits = open_raw(tmp_path).splits
    assert splits["train"].labels == splits["test"].labels
    assert names_in(tmp_path, "test") == TRUTH


def test_ids_without_names_are_refused_beside_two_orders(tmp_path):
    named(tmp_path / "train.parquet", USUAL)
    named(tmp_path / "validation.parquet", OTHER)
    labelled(tmp_path / "test.csv", ids_in(USUAL))
    with pytest.raises(UserError, match=r"ids in .*test.csv are ambiguous"):
        open_corpus(tmp_path)


def test_a_split_with_other_classes_altogether_is_refused(tmp_path):
    named(tmp_path / "train.parquet", USUAL)
    named(tmp_path / "test.parquet", ["no", "yes"], ["no", "yes"])
    with pytest.raises(UserError, match=r"test.parquet shares no class with"):
        open_corpus(tmp_path)


SPELLINGS = [
    (("a.parquet", False, True), ("b.csv", "False", "True")),
    (("a.csv", "FALSE", "TRUE"), ("b.jsonl", False, True)),
    (("a.csv", "-1", "+1"), ("b.parquet", -1, 1)),
    (("a.parquet", -1.0, 1.0), ("b.csv", "-1.0", "+1.0")),
    (("a.csv", 0, 1), ("b.csv", "0.000000000000000000e+00", "1.000000000000000000e+00")),
    (("a.csv", 0, 1), ("b.csv", "0E+00", "1E+00")),
    (("a.csv", "human", "gpt"), ("b.csv", "Human", "GPT")),
]


@pytest.mark.parametrize(("first", "second"), SPELLINGS)
def test_a_label_means_the_same_in_every_format(tmp_path, first, second):
    train, test = (
        labelled(tmp_path / f"{split}.{name}", [no, no, yes] * 10)
        for split, (name, no, yes) in (("train", first), ("test", second))
    )
    splits = open_raw(tmp_path).splits
    assert splits["train"].labels == splits["test"].labels
    assert len(splits["train"].labels.unique()) == 2
    for predictions, gold in ((train, test), (test, train), (test, tmp_path)):
        assert evaluate(predictions, gold)["macro_f1"] == 1


def test_a_corpus_keeps_the_spelling_that_its_stored_models_have(tmp_path):
    """The fingerprints are the first release's."""
    corpora = [
        open_corpus(labelled(tmp_path / name, labels * 20))
        for name, labels in (
            ("a.csv", [True, False]),
            ("a.parquet", [True, False]),
            ("b.csv", ["+1", "-1"]),
        )
    ]
    assert [one.labels.values for one in corpora] == [
        ("False", "True"),
        ("false", "true"),
        ("+1", "-1"),
    ]
    assert [one.fingerprint for one in corpora] == [
        "9b8ab062c9667d5a",
        "a7eeae4f600b64bc",
        "ce172af47d0d4ca4",
    ]
    assert corpora[0].labels.agree_with(corpora[1].labels)
    assert not corpora[0].labels.agree_with(corpora[2].labels)


def test_signed_labels_take_their_names_from_a_map(tmp_path):
    file = labelled(tmp_path / "a.csv", ["-1", "-1", "+1", "1"] * 10)
    (tmp_path / "id_to_label.json").write_text('{"-1": "human", "1": "machine"}')
    assert names_in(file, "all") == ["human", "human", "machine", "machine"] * 10
    assert set(open_corpus(file).labels.names) == {"human", "machine"}


def test_evaluate_matches_classes_by_name(tmp_path):
    named(tmp_path / "corpus/train.parquet", USUAL)
    gold = named(tmp_path / "corpus/test.parquet", OTHER)
    bare = labelled(tmp_path / "bare.csv", ids_in(USUAL))
    assert evaluate(bare, gold.parent)["macro_f1"] == 1
    with pytest.raises(UserError, match=r"ids in .*bare.csv are ambiguous"):
        evaluate(bare, gold)
    for predictions in (
        labelled(tmp_path / "as_predict_writes.jsonl", ids_in(USUAL), name=TRUTH),
        named(tmp_path / "own.parquet", ["gpt", "qwen", "human"]),
        labelled(tmp_path / "names.csv", TRUTH),
    ):
        assert evaluate(predictions, gold)["macro_f1"] == 1
        assert evaluate(predictions, gold.parent)["macro_f1"] == 1


def test_a_name_column_of_something_else_is_not_class_names(tmp_path):
    gold = named(tmp_path / "gold.parquet", OTHER)
    names = [f"{i}.py" for i in range(len(TRUTH))]
    assert evaluate(labelled(tmp_path / "p.csv", ids_in(OTHER), name=names), gold)["macro_f1"] == 1


def test_a_predicted_class_that_the_gold_lacks_is_shown_by_its_name(tmp_path):
    gold = named(tmp_path / "gold.parquet", ["human", "gpt"], ["human", "gpt"])
    predictions = labelled(tmp_path / "p.jsonl", [0, 1], name=["human", "claude"])
    scores = evaluate(predictions, gold)["classes"]
    assert {name: one["f1"] for name, one in scores.items()} == {"0": 1, "1": 0, "claude": 0}


@pytest.mark.parametrize(("true", "predicted"), [(["a", "b"], ["x", "y"]), ([0, 1], [2, 3])])
def test_predictions_that_share_no_label_with_the_gold_are_refused(tmp_path, true, predicted):
    with pytest.raises(UserError, match="shares no label"):
        evaluate(labelled(tmp_path / "p.csv", predicted), labelled(tmp_path / "gold.csv", true))


def test_predictions_of_a_class_that_the_gold_names_may_all_be_wrong(tmp_path):
    gold = named(tmp_path / "gold.parquet", USUAL, ["human"] * 3)
    assert evaluate(labelled(tmp_path / "p.csv", [1] * 3), gold)["accuracy"] == 0
