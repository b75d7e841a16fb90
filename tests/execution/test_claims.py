"""No stage replaces a user's file, and a run resumes only where it belongs."""

import json

import pytest

import codeprint
import kit
from codeprint.errors import UserError
from codeprint.execution.claims import check_claim, claim
from codeprint.storage import Location


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return codeprint.open_corpus(kit.write(tmp_path_factory.mktemp("data") / "a.csv", kit.rows(90)))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


OUR_MEMBER = {"members/m/run.json": json.dumps({"key": "0" * 32, "facts": {"kind": "habits"}})}


@pytest.mark.parametrize(
    ("stage", "files"),
    [
        ("pipeline", {"report.html": "mine", "search/notes.txt": "mine"}),
        ("pipeline", {"recipe.yaml": "mine", "members/ann/run.json": '{"key": 1}'}),
        ("pipeline", {"members": "a file"}),
        ("pipeline", {"run.json": '{"accuracy": 0.9}'}),
        ("pipeline", {"run.json": "[1, 2]"}),
        ("pipeline", {"run.json": "not JSON"}),
        ("pipeline", {"uv.lock": "mine"}),
        ("pipeline", OUR_MEMBER | {"report.html": "mine"}),
        ("pipeline", OUR_MEMBER | {"submission.csv": "mine"}),
        ("pipeline", OUR_MEMBER | {"run.json": "{}"}),
        ("pipeline", OUR_MEMBER | {"best.yaml": "mine"}),
        ("pipeline", OUR_MEMBER | {"model/weights.bin": "mine"}),
        ("tune", {"best.yaml": "mine", "search/notes.txt": "mine"}),
        ("train", {"members/habits/run.json": '{"loss": 1}'}),
    ],
)
def test_a_folder_with_the_users_own_files_is_refused_untouched(tmp_path, corpus, stage, files):
    before = contents(kit.plant(tmp_path, files))
    with pytest.raises(UserError, match="already holds something else"):
        getattr(codeprint, stage)(codeprint.load_recipe("small"), corpus, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("stage", ["train", "tune", "pipeline"])
def test_no_output_folder_becomes_a_split_of_the_corpus(tmp_path, stage):
    kit.write(tmp_path / "train.csv", kit.rows(90))
    recipe, corpus = codeprint.load_recipe("small"), codeprint.open_corpus(tmp_path)
    with pytest.raises(UserError, match="would lie among the data"):
        getattr(codeprint, stage)(recipe, corpus, tmp_path / "test")


def test_a_run_from_before_a_setting_existed_resumes_at_its_default(tmp_path):
    def identity(**train):
        return {"data": "abc", "members": {"m": {"train": {"lr": 0.1, **train}}}}

    folder = Location.of(tmp_path)
    with claim(folder, identity()) as first:
        pass
    with claim(folder, identity(clip=1.0)) as resumed:
        assert resumed == first
    with pytest.raises(UserError, match=r"train\.clip was 1\.0, now 5"):
        check_claim(folder, identity(clip=5))
