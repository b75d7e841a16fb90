"""Every kind of member goes through the same interface, and a new kind needs only the table."""

import json
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import ray.cloudpickle

import codeprint
import kit
from codeprint.arrays import read_arrays, write_arrays
from codeprint.corpus.row_hashes import hash_rows
from codeprint.errors import UserError
from codeprint.members.interface import WEIGHTS, Member, save_member
from codeprint.members.kinds import KINDS
from codeprint.metrics import macro_f1_of
from codeprint.training.history import History

ROWS = kit.rows(300)


@dataclass(frozen=True)
class Counts(Member):
    """It counts the words that mark each class. It asks for a GPU, so it trains on a worker."""

    kind = "counts"
    uses_gpu = True

    scale: float = 1.0

    @staticmethod
    def fit(jobs, streams, *, gpu):
        for job in jobs:
            corpus, scale = job.data, np.array([job.member.scale])
            logits = scale * counts_in(corpus.validation.texts())
            write_arrays(job.folder / WEIGHTS, {"scale": scale})
            save_member(
                job,
                logits,
                details={
                    "in_ray_train": ray.get_runtime_context().get_placement_group_id() is not None
                },
            )
            score = macro_f1_of(corpus.classes(corpus.validation), logits.argmax(1))
            History(outcome="complete", score=score).write(job.folder)

    def load(self, saved, resources, *, gpu):
        scale = read_arrays(saved.folder / WEIGHTS)["scale"]
        return lambda batch: (scale * counts_in(batch.texts)).astype(np.float32)


def counts_in(texts):
    return np.array([[text.count(mark) for mark in ("alpha", "beta", "gamma")] for text in texts])


@pytest.fixture
def corpus(tmp_path):
    return codeprint.open_corpus(kit.write(tmp_path / "rows.jsonl", ROWS))


def recipe_of(tmp_path, **tree):
    (tmp_path / "recipe.yaml").write_text(json.dumps(tree))
    return codeprint.load_recipe(str(tmp_path / "recipe.yaml"))


def test_a_new_kind_is_trained_on_a_worker_saved_and_scored(tmp_path, corpus, monkeypatch):
    monkeypatch.setitem(KINDS, Counts.kind, Counts)
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers can't import tests.
    monkeypatch.setattr("codeprint.tracking.Run.model", lambda *_: None)  # Nor can MLflow's helper.
    recipe = recipe_of(tmp_path, members={"mine": {"kind": "counts", "scale": 3}})
    [member] = codeprint.train(recipe, corpus, tmp_path / "out")
    assert (member.settings, member.details) == (Counts(3), {"in_ray_train": True})
    [row] = codeprint.load(member.folder.path).predict([" beta x beta"]).to_pylist()
    assert (row["label"], row["logits"]) == (1, {"mine": [0, 6, 0]})


def test_a_light_member_is_searched_and_its_twin_keeps_its_own_setting(tmp_path, corpus):
    (tmp_path / "space.yaml").write_text("penalty: {choice: [0.5, 1000000]}")
    members = {"loose": {"kind": "ngrams", "penalty": 7}, "firm": {"kind": "ngrams", "penalty": 9}}
    search = {"space": str(tmp_path / "space.yaml"), "trials": 3}
    recipe = recipe_of(tmp_path, members=members, light=["habits"], search=search)
    finished = codeprint.pipeline(recipe, corpus, tmp_path / "out")

    board = (tmp_path / "out/search/loose/leaderboard.csv").read_text().splitlines()
    assert board[0] == "trial,state,macro_f1,penalty,reason"
    scores = {float(row.split(",")[3]): float(row.split(",")[2]) for row in board[1:]}
    assert set(scores) == {7, 0.5, 1e6}
    saved = codeprint.find_model(finished.files["model"]).members
    assert saved["loose"].history().score == max(scores.values())
    assert saved["firm"].settings.penalty == 9
    assert not np.allclose(saved["loose"].validation_logits(), saved["firm"].validation_logits())
    for member in saved.values():
        assert list(member.training_rows()) == list(hash_rows(corpus.train.texts()))


@pytest.mark.parametrize("change", [{"features": 99}, {"normalisation": 99}])
def test_a_member_with_features_from_a_later_version_is_refused(tmp_path, backbones, change):
    job = kit.bare_job(
        tmp_path, kit.member(backbones["bert"], train__epochs=1), ROWS[:20], ROWS[:5]
    )
    kit.fit(job)
    file = job.folder / "codeprint.json"
    manifest = file.read_json()
    assert manifest["versions"] == {"features": 1, "normalisation": 2}
    file.write_json(manifest | {"versions": manifest["versions"] | change})
    with pytest.raises(UserError, match="newer codeprint"):
        codeprint.load(job.folder.path)
