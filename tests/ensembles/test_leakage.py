"""Rows that a member was trained on take no part in any choice or threshold."""

import shutil
from pathlib import Path

import pytest

import codeprint
import kit
from codeprint.config import Data
from codeprint.ensembles.leakage import without_inherited_rows
from codeprint.errors import UserError
from codeprint.members.interface import TRAINING_ROWS
from codeprint.storage import Location

ROWS = kit.rows(400, words=40)


def corpus_of(folder, train, validation, data=Data()):
    kit.write(folder / "train.jsonl", train)
    kit.write(folder / "validation.csv", validation)
    return codeprint.open_corpus(folder, data)


def edited(rows):
    return [row | {"code": row["code"].replace(" ", "\t") + " # ok"} for row in rows]


def ids(split):
    return [int(one) for one in split.ids.to_pylist()]


def test_exact_and_near_copies_leave_validation_and_are_counted(tmp_path, caplog):
    corpus = corpus_of(tmp_path, ROWS[:200], ROWS[:20] + ROWS[200:300] + edited(ROWS[20:30]))
    assert ids(corpus.validation) == [row["id"] for row in ROWS[200:300]]
    assert (len(corpus.train), corpus.copies_left_out) == (200, 30)
    assert "30 of 130 validation rows repeat a training row" in caplog.text


@pytest.mark.parametrize("clean", [0, 10])
def test_a_validation_split_of_copies_is_replaced_by_rows_that_training_gives_up(tmp_path, clean):
    corpus = corpus_of(tmp_path, ROWS[:200], ROWS[100 : 200 + clean])
    assert sorted(ids(corpus.train) + ids(corpus.validation)) == [
        r["id"] for r in ROWS[: 200 + clean]
    ]
    assert (len(corpus.validation), corpus.copies_left_out) == (20 + clean, 100)
    assert list(corpus.validation.texts()) == [
        ROWS[i - 1000]["code"] for i in ids(corpus.validation)
    ]


def test_a_class_whose_validation_rows_are_all_copies_gets_others(tmp_path):
    copies = [row for row in ROWS[:200] if row["label"] == 1][:10]
    clean = [row for row in ROWS[200:260] if row["label"] != 1]
    corpus = corpus_of(tmp_path, ROWS[:200], copies + clean)
    assert set(corpus.classes(corpus.validation)) == {0, 1, 2}
    assert not set(ids(corpus.validation)) & set(ids(corpus.train))


def test_a_held_out_group_loses_its_copies_too(tmp_path):
    rows = [row | {"site": "a"} for row in ROWS[:200]]
    rows += [row | {"site": "b"} for row in ROWS[180:260]]
    data = Data(group_column="site", held_out=("b",))
    corpus = corpus_of(tmp_path, rows[1:], rows[:1], data)
    assert ids(corpus.validation) == [row["id"] for row in ROWS[200:260]]


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    """A member for each of two corpora. The second has seen half of the first's validation."""
    root, recipe = (
        tmp_path_factory.mktemp("folds"),
        codeprint.load_recipe("small", {"members": "ngrams"}),
    )
    first = corpus_of(root / "a", ROWS[:200], ROWS[200:300])
    respaced = [row | {"code": row["code"].replace(" ", "  ")} for row in ROWS[100:250]]
    second = corpus_of(root / "b", respaced, ROWS[300:])
    members = [codeprint.train(recipe, one, root / f"out-{one.name}")[0] for one in (first, second)]
    return first, members


def test_the_vote_leaves_out_what_another_folds_member_was_trained_on(folds, tmp_path, caplog):
    corpus, members = folds
    joined = codeprint.ensemble(codeprint.join(members), corpus, tmp_path / "model")
    assert ids(joined.corpus.validation) == [row["id"] for row in ROWS[250:300]]
    assert {len(logits) for logits in joined.validation_logits.values()} == {50}
    assert "50 of 100 validation rows are among the members' training rows" in caplog.text


def test_rows_that_a_backbone_has_seen_leave_validation_before_training(folds):
    corpus, (_, other) = folds
    kept = without_inherited_rows(corpus, [kit.member(other.folder.path), kit.member("hub/name")])
    assert ids(kept.validation) == [row["id"] for row in ROWS[250:300]]


def test_a_damaged_member_joins_no_model(folds, tmp_path):
    corpus, (member, _) = folds
    folder = Path(shutil.copytree(member.folder.path, tmp_path / "member"))
    for name, content in (("history.json", b"{}"), ("model.safetensors", b"\0" * 99)):
        (folder / name).write_bytes(content)
        draft = codeprint.join(list(codeprint.find_model(folder).members.values()))
        with pytest.raises(UserError, match=f"Can't read .*{name}"):
            codeprint.ensemble(draft, corpus, tmp_path / name)


def test_a_vote_with_no_unseen_rows_is_refused(folds, tmp_path):
    corpus = corpus_of(tmp_path, ROWS[300:], ROWS[:250])
    with pytest.raises(UserError, match="250 of 250 validation rows"):
        codeprint.ensemble(codeprint.join(folds[1]), corpus, tmp_path / "model")


def test_a_member_without_a_record_of_its_rows_votes_only_on_its_own_corpus(folds, tmp_path):
    corpus, members = folds
    codeprint.join(members).copy_to(Location.of(tmp_path / "old"))
    for file in tmp_path.rglob(TRAINING_ROWS):
        file.unlink()
    own, other = codeprint.find_model(tmp_path / "old").members.values()
    assert codeprint.ensemble(codeprint.join([own]), corpus, tmp_path / "own").combiner
    with pytest.raises(UserError, match="no record of its rows"):
        codeprint.ensemble(codeprint.join([own, other]), corpus, tmp_path / "both")
