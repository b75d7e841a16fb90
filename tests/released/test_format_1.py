"""What users stored with the first release opens, predicts as it did, and resumes.

`save_fixtures.py` made the archive with that release. These tests use only the documented names,
and stay for good.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from pyarrow import parquet

import codeprint

MEMBERS = ["plain", "stripped", "ngrams", "style", "habits"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CODEPRINT_RUNS", str(tmp_path / "runs"))
    return tmp_path


def read_json(file):
    return json.loads(file.read_text())


def texts_of_the_test_split(home):
    lines = (home / "corpus/test.jsonl").read_text().splitlines()
    return [json.loads(line)["code"] for line in lines]


def logits_of(table, member):
    return [row[member] for row in table["logits"].to_pylist()]


def assert_predicts_as_released(table, released):
    assert table["label"].to_pylist() == released["label"].to_pylist()
    assert table["unfamiliarity"].to_pylist() == released["unfamiliarity"].to_pylist()
    for member in MEMBERS:
        np.testing.assert_allclose(logits_of(table, member), logits_of(released, member), atol=1e-4)
    for found, expected in zip(table["probabilities"], released["probabilities"], strict=True):
        assert found.as_py() == pytest.approx(expected.as_py(), abs=1e-4)


def test_an_ensemble_and_each_of_its_members_predict_as_they_did(home):
    released = parquet.read_table("finished/predictions.parquet")
    texts = texts_of_the_test_split(home)
    assert len(set(released["label"].to_pylist())) == 3
    assert_predicts_as_released(codeprint.load("finished/model").predict(texts), released)
    for member in MEMBERS:
        alone = codeprint.load(f"finished/members/{member}").predict(texts)
        np.testing.assert_allclose(logits_of(alone, member), logits_of(released, member), atol=1e-4)


def test_its_members_join_into_a_new_model_that_predicts_the_same(home):
    members = codeprint.find_model("finished/model").members.values()
    codeprint.ensemble(codeprint.join(list(members)), codeprint.open_corpus("corpus"), "again")
    table = codeprint.load("again").predict(texts_of_the_test_split(home))
    assert_predicts_as_released(table, parquet.read_table("finished/predictions.parquet"))


def test_a_finished_pipeline_runs_again_without_training(home):
    def weights():
        return {file: file.stat().st_mtime_ns for file in home.glob("finished/**/*.safetensors")}

    released, before = parquet.read_table("finished/predictions.parquet"), weights()
    recipe = codeprint.load_recipe("recipe.yaml")
    codeprint.pipeline(recipe, codeprint.open_corpus("corpus"), "finished")
    assert weights() == before
    assert_predicts_as_released(parquet.read_table("finished/predictions.parquet"), released)


def test_a_recipe_that_a_search_wrote_still_names_the_trained_members(home):
    recipe = codeprint.load_recipe("finished/best.yaml")
    members = codeprint.train(recipe, codeprint.open_corpus("corpus"), "finished")
    assert [member.name for member in members] == MEMBERS


def assert_went_on_as_released(folder, points_before):
    history = read_json(folder / "history.json")
    expected = read_json(Path("resumed", *folder.parts[1:], "history.json"))
    assert history["points"][: len(points_before)] == points_before  # With their times.
    assert 0 < len(points_before) < len(history["points"])
    losses, expected_losses = (
        [point["loss"] for point in one["points"] if "loss" in point] for one in (history, expected)
    )
    assert losses == pytest.approx(expected_losses, abs=1e-3)
    assert history["outcome"] == "complete"


def points_in_checkpoint(folder):
    return torch.load(folder / "checkpoint.pt", weights_only=True)["history"]["points"]


def test_an_interrupted_training_run_resumes_in_its_default_folder(home):
    [folder] = Path().glob("runs/train-*/members/plain")
    before = points_in_checkpoint(folder)
    recipe = codeprint.load_recipe("recipe.yaml", {"members": ["plain", "habits"]})
    codeprint.train(recipe, codeprint.open_corpus("corpus"))
    assert list(Path().glob("runs/train-*/members/plain")) == [folder]
    assert_went_on_as_released(folder, before)
    [expected] = Path().glob("resumed/train-*/members/plain/validation.npz")
    found = folder / "validation.npz"
    np.testing.assert_allclose(np.load(found)["logits"], np.load(expected)["logits"], atol=1e-3)


def test_a_half_finished_search_keeps_its_trials_and_finishes_the_rest(home):
    [folder] = Path().glob("runs/tune-*/search/plain")
    finished = {name: (folder / name / "history.json").read_text() for name in ("000", "001")}
    before = points_in_checkpoint(folder / "002")
    recipe = codeprint.load_recipe("recipe.yaml", {"search.trials": 4, "search.reduction": 1})
    best = codeprint.tune(recipe, codeprint.open_corpus("corpus")).best
    assert {name: (folder / name / "history.json").read_text() for name in finished} == finished
    assert_went_on_as_released(folder / "002", before)
    [expected] = Path().glob("resumed/tune-*")
    for trial in ("000", "001", "002", "003"):
        params = read_json(folder / trial / "trial.json")["params"]
        assert params == read_json(expected / "search/plain" / trial / "trial.json")["params"]
    assert best == codeprint.load_recipe(str(expected / "best.yaml"))
