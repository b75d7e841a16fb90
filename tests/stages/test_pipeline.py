"""One real pipeline on Ray and MLflow, and what a user does with its results."""

import base64
import csv
import json
import os
import random
import re
import shutil
import subprocess
import sys
import urllib.request
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from pyarrow import parquet
from sklearn.metrics import f1_score

import kit
from codeprint import cli, tracking
from codeprint.config import Data
from codeprint.corpus.sources import open_corpus, open_input
from codeprint.ensembles.model import join
from codeprint.errors import UserError
from codeprint.inference.detector import Detector, logits_in
from codeprint.recipes.adjustments import adjust
from codeprint.recipes.overrides import setting_of
from codeprint.recipes.recipe import load_recipe
from codeprint.stages.ensemble import ensemble
from codeprint.stages.pipeline import pipeline
from codeprint.stages.predict import predict
from codeprint.stages.train import train
from codeprint.tracking import find_members, find_model

LIGHT = ["ngrams", "style", "habits"]
NAMES = {"0": "human", "1": "<script>alert(1)</script>", "2": "[bold]$x$"}


@pytest.fixture(scope="module")
def done(tmp_path_factory, backbones):
    root = tmp_path_factory.mktemp("pipeline")
    data, test = root / "corpus", kit.rows(120, 2)
    for i, row in enumerate(test):
        row["language"] = "Go" if i % 4 == 0 else "Python"
    test[0] |= {"code": " alpha" * 30 + "</pre><img src=x>", "label": 1}
    kit.write(data / "train.parquet", [row | {"language": "Python"} for row in kit.rows(600)])
    kit.write(data / "validation.csv", kit.rows(101, 1))
    kit.write(data / "test_sample.jsonl", test)
    unlabelled = [{"ID": 9000 - 3 * i, "code": row["code"]} for i, row in enumerate(test)]
    kit.write(data / "test.parquet", unlabelled)
    (data / "id_to_label.json").write_text(json.dumps(NAMES))
    members = {name: backbones[name] for name in ("roberta", "bert", "modernbert")}
    search = {"space": "default", "trials": 2, "stride_tolerance": 1}  # It then changes the stride.
    file = kit.recipe_file(root, members, search=search, light=LIGHT)
    recipe, corpus, out = load_recipe(file), open_corpus(str(data), Data()), root / "out"
    finished = pipeline(recipe, corpus, str(out))
    return SimpleNamespace(**locals())


def test_the_model_learns_and_its_score_is_that_of_its_predictions(done):
    table = parquet.read_table(done.out / "predictions.parquet")
    assert table["id"].to_pylist() == [row["id"] for row in done.test]
    assert table["name"].to_pylist() == [NAMES[str(i)] for i in table["label"].to_pylist()]
    score = f1_score([row["label"] for row in done.test], table["label"], average="macro")
    assert done.finished.findings.summary["macro_f1"] == pytest.approx(score)
    assert score > 0.85
    printed = kit.run_command("evaluate", done.out / "predictions.parquet", done.data, "--json")
    assert json.loads(printed.stdout)["macro_f1"] == pytest.approx(score)


def test_the_submission_keeps_the_inputs_ids_and_their_spelling(done):
    labels = parquet.read_table(done.out / "predictions.parquet")["label"].to_pylist()
    lines = [f"{row['ID']},{label}" for row, label in zip(done.unlabelled, labels, strict=True)]
    assert (done.out / "submission.csv").read_text().splitlines() == ["ID,label", *lines]


def test_the_search_feeds_the_members(done):
    best = load_recipe(str(done.out / "best.yaml"))
    saved = find_model(str(done.out / "model")).members
    assert {name: member.settings for name, member in saved.items()} == best.members


def test_the_report_is_complete_and_users_text_stays_text(done):
    page = (done.out / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "&lt;/pre&gt;&lt;img src=x&gt;" in page
    assert "<script" not in page
    images = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)', page)
    assert [b"<svg" in base64.b64decode(image) for image in images] == [True, True]
    for part in ("ngrams<", "learned vote", "majority class", "Search: ", "False accusations"):
        assert part in page
    assert re.search(r"unseen in training</td><td>30<.*?Go</td><td>30<", page, re.DOTALL)


def test_mlflow_holds_settings_curves_the_fingerprint_and_artifacts(done):
    [top], client = kit.run_of(done.out), tracking.store().client
    assert top.data.params["data.fingerprint"] == done.corpus.fingerprint
    assert top.data.metrics["test_macro_f1"] == done.finished.findings.summary["macro_f1"]
    assert "report.html" in [file.path for file in client.list_artifacts(top.info.run_id)]
    trained = find_model(done.out).members["bert"].settings
    assert trained != done.recipe.members["bert"]
    for key in ("loss.smoothing", "loss.weight_exponent", "windows.stride"):
        assert top.data.params[f"members.bert.{key}"] == str(setting_of(trained, key))
    [search] = kit.children_of(top, "tune")
    assert ("loss.smoothing" in search.data.params, search.data.params["train.lr"]) == (
        False,
        "0.003",
    )
    members = kit.children_of(top, "train")
    assert {run.info.run_name for run in members} == set(done.recipe.members)
    assert all(run.data.metrics["macro_f1"] > 0 for run in members)
    for run in [run for run in members if run.info.run_name in done.members]:
        assert (run.info.status, run.data.params["train.lr"]) == ("FINISHED", "0.003")
        assert run.data.tags["path"].startswith("packed")
        assert run.data.metrics["tokens_per_second"] > 0
        assert len(client.get_metric_history(run.info.run_id, "validation_macro_f1")) == 3


def test_the_same_command_again_does_no_work_and_logs_nothing_twice(done):
    def state():
        files = [f for f in done.out.rglob("*") if f.suffix in (".safetensors", ".parquet")]
        [bert] = kit.run_of(done.out / "members/bert")
        curve = tracking.store().client.get_metric_history(bert.info.run_id, "loss")
        return {f: f.stat().st_mtime_ns for f in files}, len(kit.mlflow_runs()), len(curve)

    before = state()
    again = kit.run_command(
        *("pipeline", "--recipe", done.file, "--data", done.data, "--out", done.out),
        "resources.workers=2",
    )
    assert again.returncode == 0
    assert "Starting Ray" not in again.stderr
    assert re.search(r"majority class +0\.\d+ +0\.\d+", again.stdout)
    assert state() == before


def test_other_settings_or_data_are_refused_with_what_differs(done, tmp_path):
    with pytest.raises(UserError, match=r"members.roberta.train.lr was 0.003, now 0.1"):
        pipeline(load_recipe(done.file, {"train.lr": 0.1}), done.corpus, str(done.out))
    other = open_corpus(kit.write(tmp_path / "other.csv", kit.rows(100)), Data())
    with pytest.raises(UserError, match="the data has changed"):
        pipeline(done.recipe, other, str(done.out))
    with pytest.raises(UserError, match="already holds something else"):
        pipeline(done.recipe, done.corpus, str(tmp_path))


@pytest.mark.parametrize("words", [30_000, 750_000], ids=["in this process", "on actors"])
def test_blocks_give_every_row_in_order_as_the_python_api_does(done, tmp_path, words):
    rows = [{"code": row["code"]} for row in kit.rows(2500, 3)]
    rows[7]["code"], rows[8]["code"] = "", " beta x" * words
    split = open_input(kit.write(tmp_path / "in.csv", rows), Data(), labelled=False)
    model = find_model(shutil.copytree(done.out / "model", tmp_path / "moved"))
    table = parquet.read_table(predict(model, split, str(tmp_path / "out.parquet")).path)
    assert table["id"].to_pylist() == list(range(2500))
    assert table["label"][8].as_py() == 1
    expected = Detector(model).predict([row["code"] for row in rows[9:]])
    for name, logits in logits_in(table).items():
        np.testing.assert_allclose(logits[9:], logits_in(expected)[name], atol=1e-4)


def test_predict_replaces_no_file_unasked(done, tmp_path):
    model, out = find_model(str(done.out)), tmp_path / "out.csv"
    source = kit.write(tmp_path / "in.csv", [{"id": "007", "code": " beta x" * 9}])
    split = open_input(source, Data(), labelled=False)
    for _ in range(2):
        predict(model, split, str(out))
    assert out.read_text() == "id,label\n007,1\n"
    changed = adjust(model, {"windows.stride": 8, "ensemble.vote": "soft", "members": "bert"}).model
    with pytest.raises(UserError, match="already exists"):
        predict(changed, split, str(out))
    with pytest.raises(UserError, match="is the input"):
        predict(model, split, source, overwrite=True)
    with pytest.raises(UserError, match="holds data beside the input"):
        predict(model, done.corpus.test, done.data / "validation.csv", overwrite=True)
    with pytest.raises(UserError, match="can't change after training"):
        adjust(model, {"encoder.pooling": "first"})
    with pytest.raises(UserError, match="no learned vote for these members"):
        adjust(model, {"members": "bert"})
    with pytest.raises(UserError, match="needs at least 999 human validation rows"):
        adjust(model, {"ensemble.false_accusations": 0.001})


def test_a_false_accusation_rate_is_refused_with_windows_that_it_was_not_set_for(done):
    model, rate = find_model(done.out), {"ensemble.false_accusations": 0.1}
    bounded = adjust(model, rate | {"train.precision": "mixed"}).model
    for change in ({"windows.limit": 1}, {"members.bert.windows.stride": 3}):
        adjust(model, change)
        for one, overrides in ((bounded, change), (model, change | rate)):
            with pytest.raises(UserError, match="holds only for the settings"):
                adjust(one, overrides)


def test_a_run_says_when_a_trained_members_head_is_not_kept(done, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(
        "codeprint.stages.train.run_jobs", lambda *_: sys.exit()
    )  # It is said first.
    settings = {"members": "bert", "encoder.backbone": str(done.out / "members/bert")}
    recipe = load_recipe(done.file, settings | {"encoder.pooling": "first"})
    with pytest.raises(SystemExit):
        train(recipe, done.corpus, tmp_path)
    assert "bert: The head is new" in caplog.text


def test_repeated_ids_are_refused_in_a_printed_table_too(done, tmp_path):
    file = kit.write(tmp_path / "in.csv", [{"id": 7, "code": "x"}, {"id": 7, "code": "y"}])
    with pytest.raises(UserError, match="repeats the id '7'"):
        cli.app(["predict", str(done.out), file], standalone_mode=False)


@pytest.mark.parametrize(
    "name",
    [
        "codeprint.json",
        "combiner.json",
        "words.safetensors",
        "members/style/codeprint.json",
        "members/ngrams/model.safetensors",
    ],
)
def test_a_damaged_file_in_a_model_is_named(done, tmp_path, name):
    file = shutil.copytree(done.out / "model", tmp_path / "model") / name
    for damaged in (file.read_bytes()[:40], b"{}"):
        file.write_bytes(damaged)
        with pytest.raises(UserError, match=f"Can't read .*model/{name}: it is cut short"):
            Detector(find_model(tmp_path / "model"))


def test_how_a_file_was_saved_and_what_lies_beside_it_change_nothing(done):
    detector = Detector(find_model(done.out))
    code = [row["code"].replace(" for", "\nfor").strip("\n") for row in done.test[:20]]
    saved = ["\ufeff\r\n" + text.replace("\n", "\r\n") + "\r\n" for text in code]
    together = detector.predict(code)
    assert detector.predict(saved) == together
    for text, row in zip(code, together.to_pylist(), strict=True):
        [alone] = detector.predict([text]).to_pylist()
        assert alone["unfamiliarity"] == row["unfamiliarity"]
        assert alone["probabilities"] == pytest.approx(row["probabilities"], abs=1e-4)
    assert detector.predict([]).schema == together.schema
    odd = detector.predict(["QuuxFactory.frobnicate(\ud83d)", ""])
    assert odd["unfamiliarity"].to_pylist() == [1, 1]
    with pytest.raises(TypeError, match="list of texts"):
        detector.predict("x = 1")
    for item, message in (
        (None, "NoneType"),
        (b"x", "bytes"),
        ("x" * (17 << 20), "over the limit"),
    ):
        with pytest.raises(UserError, match=f"tem 1 is {message}"):
            detector.predict(["x", item])


def test_light_members_score_as_they_validated_and_need_no_torch(done, tmp_path):
    members = [m for name in LIGHT for m in find_members(done.out / "members" / name)]
    joined = ensemble(join(members), done.corpus, tmp_path / "light")
    assert joined.scores["learned vote"] > 0.85
    table = Detector(joined.model).predict([row["code"] for row in kit.rows(101, 1)])
    for name, logits in logits_in(table).items():
        np.testing.assert_allclose(logits, joined.validation_logits[name], atol=1e-4)
    script = (
        "import sys; from codeprint.inference.serving import Served; "
        "Served(sys.argv[1]).detector.predict(['x']); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "light"], check=True)


def test_an_ensemble_rescores_validation_when_the_windows_change(done, tmp_path):
    draft = join(
        [m for name in ("bert", "roberta") for m in find_members(done.out / "members" / name)]
    )
    kept = ensemble(draft, done.corpus, str(tmp_path / "kept"))
    first = ensemble(
        adjust(draft, {"windows.limit": 1}).model, done.corpus, str(tmp_path / "first")
    )
    assert list(kept.scores) == ["bert", "roberta", "majority vote", "soft vote", "learned vote"]
    same = np.isclose(kept.validation_logits["bert"], first.validation_logits["bert"], atol=1e-4)
    assert 10 < same.all(1).sum() < 90  # Only rows that fit one window.
    with pytest.raises(UserError, match="given twice"):
        join(find_members(done.out) + find_members(done.out / "model"))


def test_mlflow_addresses_and_a_served_model_answer_as_predict_does(done, tmp_path):
    [run] = kit.run_of(done.out / "model")
    [registered] = tracking.store().client.search_model_versions(f"run_id = '{run.info.run_id}'")
    address = f"models:/{registered.name}/{registered.version}"
    expected = parquet.read_table(done.out / "predictions.parquet").to_pylist()
    for number, model in enumerate((f"runs:/{run.info.run_id}/model", address)):
        out = tmp_path / f"{number}.csv"
        assert (
            kit.run_command("predict", model, done.data / "test.parquet", "--out", out).returncode
            == 0
        )
        with out.open() as file:
            assert [int(r["label"]) for r in csv.DictReader(file)] == [r["label"] for r in expected]

    port = kit.free_port()
    serve = [sys.executable, "-m", "mlflow", "models", "serve", "-m", address, "-p", str(port)]
    path = os.pathsep.join([os.fspath(os.path.split(sys.executable)[0]), os.environ["PATH"]])
    env = os.environ | tracking.QUIET | {"MLFLOW_TRACKING_URI": tracking.store_uri(), "PATH": path}
    with kit.started([*serve, "--env-manager", "local"], env=env, cwd=tmp_path):
        kit.wait_for(lambda: kit.answers(port, "/ping"), 90)
        body = json.dumps({"dataframe_records": [{"code": row["code"]} for row in done.test]})
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations",
            body.encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request) as response:
            served = json.load(response)["predictions"]
    for answer, row in zip(served, expected, strict=True):
        assert (answer["label"], answer["name"]) == (row["label"], row["name"])
        assert answer["unfamiliarity"] == row["unfamiliarity"]
        assert answer["probabilities"] == pytest.approx(row["probabilities"], abs=1e-4)


def test_a_vote_fitted_on_held_out_groups_drops_a_member_that_does_not_transfer(
    tmp_path, monkeypatch
):
    """In Go a word marks the other author, and only the layout means the same. No class is human,
    and the file is sorted by class, though training takes it in several shards."""
    monkeypatch.setattr("codeprint.members.linear.SHARD_ROWS", 100)
    rng, records = random.Random(0), []
    for author, language, _ in product((0, 1), ("C", "C++", "Go"), range(100)):
        mark = kit.MARKS[author != (language == "Go")]
        lines = [f"{mark} {mark}_{mark} {kit.snippet(rng, 0, 5, 0)}" for _ in range(8)]
        code = "".join(line + "\n" * (1 + (rng.random() < 0.1 + 0.4 * author)) for line in lines)
        records.append({"code": code, "label": ["ann", "bo"][author], "language": language})
    source = kit.write(tmp_path / "rows.jsonl", records)
    weights = {}
    for groups in ({}, {"data.group_column": "language", "data.held_out": "Go"}):
        recipe = load_recipe("small", {"members": "ngrams,habits"} | groups)
        found = pipeline(recipe, open_corpus(source, recipe.data), tmp_path / str(len(groups)))
        weights[len(groups)] = found.findings.combiner.weights
    assert weights[0]["ngrams"] > 0.2
    assert weights[2]["ngrams"] < 0.05 < weights[2]["habits"]
    assert "Validation holds out Go" in found.files["report"].read_text()
