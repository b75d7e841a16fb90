"""`prepare` and `train` on Ray."""

import os
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kit
from codeprint.arrays import as_rows
from codeprint.config import Data, Resources
from codeprint.corpus.sources import open_corpus
from codeprint.errors import RunError
from codeprint.execution.jobs import create_job
from codeprint.execution.tokenising import tokenised
from codeprint.members.kinds import open_member
from codeprint.recipes.recipe import Recipe
from codeprint.stages.train import train
from codeprint.storage import Location
from codeprint.training.history import History


def corpus_of(folder, rows, validation):
    kit.write(folder / "train.parquet", rows)
    kit.write(folder / "validation.parquet", validation)
    return open_corpus(str(folder), Data())


def cache_of(member, corpus):
    return tokenised(corpus, member.tokenisation()).train


def without_ray(folder, settings, corpus):
    job = create_job("bare", "", Location.of(folder), settings, corpus, Resources())
    kit.fit(job)
    return job


def test_a_corpus_sorted_by_class_trains_as_well_as_a_shuffled_one(tmp_path, backbones):
    rows, scores = kit.rows(50_000, words=12, strength=0.5), []
    settings = kit.member(backbones["bert"], sampling__share=0.06, train__epochs=1)
    for name, order in (("shuffled", rows), ("sorted", sorted(rows, key=lambda r: r["label"]))):
        corpus = corpus_of(tmp_path / name, order, kit.rows(300, 1, words=12, strength=0.5))
        job = without_ray(tmp_path / name / "out", settings, corpus)
        scores.append(History.read(job.folder).score)
    assert min(scores) > 0.97

    classes = np.concatenate([step.classes for step in kit.bare_feed(kit.plan_of(job), 0)])
    for part in np.array_split(classes, 10):
        assert np.bincount(part) / len(part) == pytest.approx([0.6, 0.3, 0.1], abs=0.1)
    cache, everything = job.data.train, np.arange(len(rows))
    cached = [tuple(tokens) for _, shard in cache.read(everything) for tokens in shard]
    source = map(tuple, as_rows(job.data.tokenisation.tokenizer([row["code"] for row in rows])))
    assert sorted(zip(cached, cache.classes(), strict=True)) == sorted(
        zip(source, (row["label"] for row in rows), strict=True)
    )


def test_the_cache_is_keyed_by_content_tokenizer_and_preprocessing(tmp_path, backbones):
    corpus = corpus_of(tmp_path / "a", kit.rows(40), kit.rows(20, 1))
    cache = cache_of(kit.member(backbones["bert"]), corpus)
    made = cache.folder.system.get_file_info(cache.folder.path).mtime_ns
    copy = corpus_of(tmp_path / "b", kit.rows(40), kit.rows(20, 1))
    assert cache_of(kit.member(backbones["roberta"], windows__size=64), copy) == cache
    assert cache.folder.system.get_file_info(cache.folder.path).mtime_ns == made
    stripped = kit.member(backbones["bert"], encoder__strip_comments=True)
    assert cache_of(stripped, corpus) != cache


def test_a_cache_with_a_truncated_shard_is_rebuilt(tmp_path, backbones):
    corpus = corpus_of(tmp_path, kit.rows(50, 11), kit.rows(20, 12))
    member = kit.member(backbones["bert"])
    shard = Path(cache_of(member, corpus).folder.path, "000000.parquet")
    whole = shard.read_bytes()
    shard.write_bytes(whole[:200])
    cache_of(member, corpus)
    assert shard.read_bytes() == whole


def test_two_workers_survive_a_kill_and_end_where_one_undisturbed_does(tmp_path, backbones):
    corpus = corpus_of(tmp_path, kit.rows(1601), kit.rows(1001, 1))  # The last step has one row.
    settings, folder = kit.member(backbones["modernbert"], train__lr=3e-4), tmp_path / "members/m"
    killed_at = []

    def kill_a_worker():
        kit.wait_for(lambda: History.read(Location.of(folder)).step >= 20)
        [victim, _] = kit.children_titled("ray::RayTrainWorker")
        victim.kill()
        killed_at.append(History.read(Location.of(folder)).step)

    threading.Thread(target=kill_a_worker, daemon=True).start()
    resources = Resources(workers=2, gpus=0, checkpoint_minutes=0)
    [member] = train(Recipe("r", {"m": settings}, resources=resources), corpus, str(tmp_path))
    assert 20 <= killed_at[0] < 200
    reference = open_member(without_ray(tmp_path / "bare", settings, corpus).folder)
    np.testing.assert_allclose(member.validation_logits(), reference.validation_logits(), atol=5e-3)
    assert [run.info.status for run in kit.run_of(folder)] == ["FINISHED"]


def test_a_member_that_diverges_fails_the_job_with_the_reason(tmp_path, backbones, monkeypatch):
    monkeypatch.chdir(backbones["bert"])  # The workers must find a relative backbone too.
    corpus = corpus_of(tmp_path, kit.rows(100), kit.rows(20, 1))
    settings = kit.member("../bert")
    wild = replace(settings, train=replace(settings.train, lr=1e30))
    with pytest.raises(RunError, match=r"Training m failed: The loss is not finite at step 5"):
        train(Recipe("r", {"m": wild}), corpus, str(tmp_path))
    assert [run.info.status for run in kit.run_of(tmp_path / "members/m")] == ["FAILED"]


def test_a_dead_raylet_is_named_and_the_same_process_can_resume(slow, tmp_path, backbones):
    corpus = corpus_of(tmp_path, kit.rows(1200, 5), kit.rows(50, 6))
    recipe = Recipe("r", {"m": kit.member(backbones["bert"])})

    def kill_the_raylet():
        kit.wait_for(lambda: History.read(Location.of(tmp_path / "members/m")).step)
        [raylet] = kit.children_titled("raylet/raylet")
        raylet.kill()

    threading.Thread(target=kill_the_raylet, daemon=True).start()
    with pytest.raises(RunError, match="Ray's raylet process has died"):
        train(recipe, corpus, str(tmp_path))
    [member] = train(recipe, corpus, str(tmp_path))
    assert History.read(member.folder).outcome == "complete"


def test_a_machine_out_of_memory_ends_tokenising_with_one_line(slow, tmp_path, backbones):
    recipe = kit.recipe_file(tmp_path, {"m": backbones["bert"]})
    data = kit.write(tmp_path / "rows.csv", kit.rows(90, 13))
    env = os.environ | {"RAY_memory_usage_threshold": "0.01"}  # Ray takes the memory to be full.
    done = kit.run_command("prepare", "--recipe", recipe, "--data", data, env=env)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    last_line = done.stderr.splitlines()[-1]
    assert last_line.startswith("error: Tokenising failed: the machine ran out of memory")
