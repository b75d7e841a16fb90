"""A trained member as the backbone of another."""

import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import transformers
from test_backbones import starencoder

import kit
from codeprint.config import Resources
from codeprint.corpus.labels import Labels
from codeprint.corpus.row_hashes import hash_rows
from codeprint.errors import UserError
from codeprint.members.interface import Batch
from codeprint.members.kinds import open_member
from codeprint.nn.scoring import score_texts
from codeprint.storage import Location
from codeprint.training.loop import Trainer

TEXTS = [row["code"] for row in kit.rows(8, 2)] + ["Total = X_12 + '</s>'"]
NAMES = ("human", "llama", "qwen")


def job_with(folder, settings, names):
    job = kit.bare_job(folder, settings, kit.rows(64, shares=[1] * len(names)), kit.rows(8))
    labels = Labels(job.data.labels.values, names)
    return replace(job, data=replace(job.data, labels=labels))


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    root = tmp_path_factory.mktemp("members")
    starencoder(root / "backbone")  # transformers would not find its special tokens in a member.
    job = job_with(root, kit.member(str(root / "backbone"), train__epochs=1), NAMES)
    kit.fit(job)
    with tarfile.open(Path(__file__).parents[1] / "released/format-1.tar.xz") as archive:
        archive.extractall(root, filter="data")
    return {
        "present": job.folder.path,
        "format 1": str(root / "finished/members/plain"),
        "light": str(root / "finished/members/style"),
        "ensemble": str(root / "finished/model"),
    }


def logits_before_training(job):
    model = Trainer(job, gpu=False).model
    return score_texts(model, job.data.tokenisation.tokenizer, TEXTS, job.member.windows)


def logits_of(saved):
    return saved.settings.load(saved, Resources(), gpu=False)(Batch(TEXTS))


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
@pytest.mark.parametrize("which", ["present", "format 1"])
def test_training_starts_from_the_members_own_predictions(tmp_path, members, which, order):
    saved = open_member(Location.of(members[which]))
    settings = replace(kit.member(members[which], train__seed=7), windows=saved.settings.windows)
    job = job_with(tmp_path, settings, tuple(saved.labels.names[i] for i in order))
    np.testing.assert_allclose(logits_before_training(job), logits_of(saved)[:, order], atol=1e-5)
    assert settings.notes(job.data.labels) == []


@pytest.mark.parametrize(
    ("names", "changes", "reason"),
    [
        (("human", "llama", "gemma"), {}, "not trained on 'gemma'"),
        (("human", "llama"), {}, "also trained on 'qwen'"),
        (NAMES, {"encoder__pooling": "last"}, "encoder.pooling=mean"),
        (NAMES, {"encoder__layers": 1}, "encoder.layers=1"),
    ],
)
def test_a_head_that_does_not_suit_is_new_and_the_run_says_why(
    tmp_path, members, names, changes, reason
):
    settings = kit.member(members["present"], **changes)
    job = job_with(tmp_path, settings, names)
    [note] = settings.notes(job.data.labels)
    assert "head is new" in note
    assert reason in note
    assert not Trainer(job, gpu=False).model.head.bias.any()


def test_the_dropped_head_of_a_hugging_face_classifier_is_mentioned(tmp_path):
    settings = kit.member(kit.save_backbone(tmp_path, "roberta"))
    assert settings.notes(Labels(NAMES, NAMES)) == []
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path, num_labels=3)
    model.save_pretrained(tmp_path)
    [note] = settings.notes(Labels(NAMES, NAMES))
    assert "head is new" in note
    assert "RobertaForSequenceClassification" in note


@pytest.mark.parametrize("which", ["light", "ensemble"])
def test_a_model_that_is_not_one_transformer_is_refused(members, which):
    with pytest.raises(UserError, match="one transformer member"):
        kit.member(members[which]).tokenisation()


def test_a_member_has_seen_the_rows_of_the_one_that_it_continues(tmp_path, members):
    rows = kit.rows(20, 9)
    job = kit.bare_job(tmp_path, kit.member(members["present"], train__epochs=1), rows, rows[:3])
    kit.fit(job)
    earlier = open_member(Location.of(members["present"])).training_rows()
    own = hash_rows(row["code"] for row in rows)
    assert set(open_member(job.folder).training_rows()) == {*earlier, *own} != set(own)
