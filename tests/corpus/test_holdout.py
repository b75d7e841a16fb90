import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kit
from codeprint.config import Data
from codeprint.corpus.sources import open_corpus
from codeprint.errors import UserError


def grouped_rows(count, seed=0):
    rng, rows = random.Random(seed), kit.rows(count, seed, shares=(5, 3, 2))
    for row in rows:
        row["id"] += 10_000 * seed
        row["language"] = rng.choices(["Python", "Java", "Go"], [6, 2, 2])[0]
        row["generator"] = f"model-{row['label']}-{rng.randrange(5)}" if row["label"] else "Human"
    return rows


@pytest.fixture(scope="module", params=["file", "folder"])
def source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grouped")
    if request.param == "file":
        return kit.write(folder / "all.parquet", grouped_rows(500))
    kit.write(folder / "train.parquet", grouped_rows(400))
    kit.write(folder / "validation.csv", grouped_rows(50, 1))
    kit.write(folder / "test.parquet", grouped_rows(50, 2))
    return str(folder)


def values(split, column):
    return set(split.rows.column(column).to_pylist())


def test_a_named_group_is_all_of_validation_and_no_row_is_lost(source):
    usual = open_corpus(source, Data())
    corpus = open_corpus(source, Data(group_column="Language", held_out=("Go",)))
    assert values(corpus.validation, "language") == {"Go"}
    assert values(corpus.train, "language") == {"Python", "Java"}
    assert corpus.test.digest == usual.test.digest
    assert corpus.fingerprint != usual.fingerprint
    assert values(corpus.train, "id") | values(corpus.validation, "id") == (
        values(usual.train, "id") | values(usual.validation, "id")
    )
    for split in (corpus.train, corpus.validation):
        assert split.labels == split.rows.column("label")


@settings(max_examples=10)
@given(seed=st.integers(0, 1000))
def test_humans_share_one_generator_and_stay_on_both_sides(source, seed):
    corpus = open_corpus(source, Data(group_column="generator", seed=seed))
    trained, validated = values(corpus.train, "generator"), values(corpus.validation, "generator")
    assert trained & validated == {"Human"}
    assert validated - trained == set(corpus.held_out)
    assert values(corpus.train, "label") == values(corpus.validation, "label") == {"0", "1", "2"}
    assert len(corpus.validation) < len(corpus.train) / 3


def test_the_seed_chooses_the_group_and_never_the_largest(source):
    chosen = {open_corpus(source, Data(group_column="language", seed=s)).held_out for s in range(8)}
    assert chosen == {("Go",), ("Java",)}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Data(group_column="generator", held_out=("Human",)), "'0' with no training rows"),
        (Data(group_column="language", held_out=("java",)), "Did you mean 'Java'"),
        (Data(group_column="label"), "No value of 'label' can be held out"),
        (Data(group_column="repository"), "no group column.*data.group_column"),
        (Data(held_out=("Go",)), "Name it with data.group_column"),
    ],
)
def test_groups_that_cannot_be_held_out_are_refused(source, data, message):
    with pytest.raises(UserError, match=message):
        open_corpus(source, data)
