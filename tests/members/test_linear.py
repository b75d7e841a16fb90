import time

import numpy as np
import pytest
from hypothesis import example, given, settings

import kit
from codeprint.arrays import read_arrays, write_arrays
from codeprint.corpus.text.parsing import ParsedCode
from codeprint.ensembles.familiarity import word_shares
from codeprint.members.kinds import KINDS
from codeprint.members.linear import SHARD_CHARACTERS, SHARD_ROWS, ShardedRegression, shard_size
from codeprint.storage import Location

LINEAR = {name: KINDS[name]() for name in ("ngrams", "style", "habits")}


@settings(deadline=None)
@given(kit.ODD_CODE)
@example("")
def test_any_text_has_finite_measures_of_one_length(code):
    for name in ("style", "habits"):
        values = LINEAR[name].extract(ParsedCode.of(code))
        assert np.isfinite(values).all()
        assert len(values) == len(LINEAR[name].extract(ParsedCode.of("x")))


@pytest.mark.parametrize(
    "unit", ['"\\', "/* ", " ", "\n", " \n", "\t", "A", "aA", "#;", "} ", "x "]
)
def test_no_text_is_slow(unit):
    started = time.process_time()
    for start in ("x", "x;\n// ", "# "):
        source = ParsedCode.of(start + unit * (60_000 // len(unit)) + "x")
        for kind in LINEAR.values():
            kind.extract(source)
        word_shares([source])
    assert time.process_time() - started < 2


@pytest.mark.parametrize("name", LINEAR)
def test_the_whole_of_a_long_file_counts(name):
    lines = [f"value_{i} = {i} + offset" for i in range(4000)]
    plain = "\n".join(lines)
    for place in (2500, 3999):  # Far past the first 20,000 characters.
        edited = "\n".join([*lines[:place], "\n# Explain the next step", *lines[place:]])
        features = [LINEAR[name].extract(ParsedCode.of(text)) for text in (plain, edited)]
        assert not np.array_equal(*features)


def test_hashing_a_text_in_parts_finds_the_same_ngrams(monkeypatch):
    code = ParsedCode.of("\n".join(row["code"] + f" # {row['id']}" for row in kit.rows(30)))
    whole = LINEAR["ngrams"].extract(code)
    monkeypatch.setattr("codeprint.members.ngrams.ITEMS_AT_ONCE", 17)
    assert np.array_equal(LINEAR["ngrams"].extract(code), whole)


def test_the_weights_of_ngrams_are_bounded_however_many_classes_there_are(monkeypatch):
    monkeypatch.setattr("codeprint.members.ngrams.MOST_WEIGHTS", 20_000)
    features = [LINEAR["ngrams"].extract(ParsedCode.of(row["code"])) for row in kit.rows(200)]
    classes = np.arange(200) % 50
    regression = ShardedRegression(LINEAR["ngrams"], np.bincount(classes))
    regression.update(features, classes)
    assert regression.arrays["weights"].shape == (400, 50)


def written(rows):
    """Class 1 also narrates and spaces out its code, so that every kind has something to learn."""
    lines = [
        row["code"].replace(" x", "\n\n# Take the next\nx" if row["label"] else "\nx")
        for row in rows
    ]
    return [ParsedCode.of(text) for text in lines], np.array([row["label"] for row in rows])


@pytest.mark.parametrize("name", LINEAR)
def test_shards_learn_what_the_whole_does_and_survive_saving(name, tmp_path):
    kind, shape = LINEAR[name], {"shares": (1, 1), "words": 50, "strength": 0.1}
    (train, classes), (test, truth) = (written(kit.rows(n, n, **shape)) for n in (400, 200))
    raw, unseen, margins = list(map(kind.extract, train)), list(map(kind.extract, test)), []
    for size in (400, 100):
        learner = ShardedRegression(kind, np.bincount(classes))
        for start in range(0, 400, size):
            learner.update(raw[start : start + size], classes[start : start + size])
        write_arrays(file := Location.of(tmp_path / "weights"), learner.arrays)
        logits = kind.logits(read_arrays(file), unseen)
        np.testing.assert_allclose(logits, kind.logits(learner.arrays, unseen), atol=1e-4)
        assert (logits.argmax(1) == truth).mean() > 0.9
        margins.append(logits[:, 1])
    assert np.corrcoef(margins)[0, 1] > 0.95


def test_shards_are_bounded_in_rows_and_in_characters():
    assert shard_size(np.full(100, 5_000_000)) == 15
    assert SHARD_ROWS / 2 < shard_size(np.full(500_000, 10)) <= SHARD_ROWS
    assert shard_size(np.full(500_000, 8000)) * 8000 == pytest.approx(SHARD_CHARACTERS, rel=0.01)
