import random
import shutil
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

import kit
from codeprint.arrays import as_rows
from codeprint.config import Search
from codeprint.ensembles.model import open_model
from codeprint.inference.detector import Detector
from codeprint.members.kinds import open_member
from codeprint.nn import scoring
from codeprint.search.pruning import TrialConfig
from codeprint.storage import Location
from codeprint.training.history import History
from codeprint.training.loop import Trainer
from codeprint.training.plan import Step


def trained(job, feed=kit.bare_feed):
    kit.fit(job, feed)
    return History.read(job.folder)


def test_windows_learn_a_signal_after_token_2000_and_truncation_does_not(tmp_path, backbones):
    rng = random.Random(0)
    rows = [
        {"code": kit.snippet(rng, 0, 2000, 0) + kit.snippet(rng, i % 2, 1000), "label": i % 2}
        for i in range(260)
    ]
    scores = {}
    for name, changes in {
        "windows": {},
        "truncation": {"windows__train": "first", "windows__limit": 1},
    }.items():
        settings = kit.member(backbones["modernbert"], train__epochs=6, **changes)
        scores[name] = trained(
            kit.bare_job(tmp_path / name, settings, rows[:200], rows[200:])
        ).score
    assert scores["windows"] > 0.95
    assert scores["truncation"] < 0.7


def test_a_run_killed_mid_epoch_resumes_at_that_step(tmp_path, backbones):
    settings = kit.member(
        backbones["roberta"], encoder__dropout=0.1, encoder__attention_dropout=0.1
    )
    job = kit.bare_job(tmp_path, settings, kit.rows(200), kit.rows(50, 1), checkpoint_minutes=0)
    undisturbed = replace(job, folder=job.folder.parent / "undisturbed")
    kit.fit(undisturbed)
    starts = []

    def dying(plan, first):
        yield from islice(kit.bare_feed(plan, first), 22)
        raise KeyboardInterrupt

    def noting(plan, first):
        starts.append(first)
        return kit.bare_feed(plan, first)

    with pytest.raises(KeyboardInterrupt):
        kit.fit(job, dying)
    history = trained(job, noting)
    assert (starts, history.epoch_steps) == ([20], 13)
    assert history.curve("loss") == History.read(undisturbed.folder).curve("loss")
    logits = [open_member(one.folder).validation_logits() for one in (job, undisturbed)]
    np.testing.assert_array_equal(*logits)


def spoiled_after(steps):
    def feed(plan, first):
        for number, step in enumerate(kit.bare_feed(plan, first), first):
            yield step if number < steps else Step(step.windows, (step.classes + 1) % 3)

    return feed


def test_the_best_epoch_is_kept_and_patience_stops_the_rest(tmp_path, backbones):
    settings = kit.member(backbones["bert"], train__epochs=9, train__patience=2, train__lr=5e-3)
    job = kit.bare_job(tmp_path, settings, kit.rows(640), kit.rows(100, 1), checkpoint_minutes=0)
    history = trained(job, spoiled_after(40))
    assert len(history.epoch_scores) == 3
    assert history.epoch_scores[-1] < 0.3 < 0.8 < history.epoch_scores[0] == history.score
    assert not (job.folder / "checkpoint.pt").exists()

    moved = Location.of(shutil.move(job.folder.path, tmp_path / "moved"))
    called = Detector(open_model(moved)).predict([row["code"] for row in kit.rows(100, 1)])
    saved = open_member(moved).validation_logits()
    np.testing.assert_allclose(
        called["logits"].combine_chunks().field(0).to_pylist(), saved, atol=1e-4
    )


def test_a_loss_that_is_not_finite_stops_the_run_and_says_where(tmp_path, backbones):
    settings = kit.member(backbones["bert"], train__lr=1e30, train__warmup=0)
    history = trained(kit.bare_job(tmp_path, settings, kit.rows(200), kit.rows(20, 1)))
    assert history.outcome == "failed"
    assert "not finite at step 5" in history.reason


def test_a_trial_behind_its_rivals_stops_within_the_first_epoch(tmp_path, backbones):
    job = kit.bare_job(tmp_path, kit.member(backbones["bert"]), kit.rows(720), kit.rows(300, 1))
    config = TrialConfig(Search(grace_steps=30, check_rows=60), (8, 16, 32), can_be_pruned=True)

    def trial(name, lr):
        settings = kit.member(backbones["bert"], train__lr=lr)
        folder = job.folder / name
        return trained(replace(job, key=name, folder=folder, member=settings, hooks=config))

    strong, weak = trial("000", 5e-3), trial("001", 1e-7)
    assert (strong.outcome, set(strong.stride_scores)) == ("complete", {"8", "16", "32"})
    assert (weak.outcome, weak.step, weak.epoch_steps) == ("pruned", 30, 45)


def test_strides_scored_together_share_windows_and_equal_each_alone(
    tmp_path, backbones, monkeypatch
):
    job = kit.bare_job(tmp_path, kit.member(backbones["bert"]), kit.rows(20), kit.rows(5))
    model, windows = Trainer(job, gpu=False).model, job.member.windows
    rows = as_rows(
        job.data.tokenisation.tokenizer(["", *(row["code"] for row in kit.rows(9, words=150))])
    )
    encoded, window_logits = [], scoring.window_logits
    monkeypatch.setattr(
        scoring, "window_logits", lambda m, cut: encoded.append(len(cut)) or window_logits(m, cut)
    )
    together = scoring.score(model, rows, windows, [8, 16, 32])
    apart = [scoring.score(model, rows, replace(windows, stride=s))[0] for s in (8, 16, 32)]
    np.testing.assert_allclose(together, apart, atol=1e-5)
    assert encoded[0] <= encoded[1] + 2 * len(rows) < sum(encoded[1:])  # Only tails are extra.
    by_hand = [rows[1][start : start + 32] for start in range(0, len(rows[1]), 32)]
    np.testing.assert_allclose(apart[2][1], window_logits(model, by_hand).mean(0), atol=1e-5)


def gradient_of_an_epoch(job):
    run = Trainer(job, gpu=False)
    [step] = kit.bare_feed(run.plan, 0)
    run.learner.accumulate(step)
    return len(step.classes), torch.cat([p.grad.flatten() for p in run.model.parameters()])


@pytest.mark.parametrize("formula", ["row", "torch"])
def test_thinning_keeps_the_objective(tmp_path, backbones, formula):
    rows = [{"code": " alpha x", "label": 0}] * 90 + kit.rows(10, shares=(0, 1, 1))
    settings = {"train__batch": 100, "train__epochs": 1, "loss__formula": formula}
    (all_rows, whole), (few_rows, thinned) = (
        gradient_of_an_epoch(
            kit.bare_job(
                tmp_path / str(to),
                kit.member(backbones["bert"], sampling__thin_to=to, **settings),
                rows,
                rows,
            )
        )
        for to in (None, 0.5)
    )
    assert (all_rows, few_rows) == (100, 20)
    torch.testing.assert_close(thinned, whole, atol=1e-5, rtol=1e-4)


def test_the_contrastive_term_does_not_depend_on_micro_batches(tmp_path, backbones):
    def losses(strength, budget):
        settings = kit.member(backbones["bert"], loss__contrastive=strength, loss__focal=1)
        folder = tmp_path / f"{strength}-{budget}"
        job = kit.bare_job(folder, settings, kit.rows(80), kit.rows(9), micro_batch_tokens=budget)
        return trained(job).curve("loss")[1]

    whole = losses(0.5, 4096)
    assert whole == pytest.approx(losses(0.5, 64), rel=1e-3)
    assert whole[-1] > losses(0, 4096)[-1] + 0.5


def test_a_warm_start_gives_what_taking_the_shared_steps_gives(tmp_path, backbones):
    job = kit.bare_job(tmp_path, kit.member(backbones["bert"]), kit.rows(160), kit.rows(30, 1))
    config = TrialConfig(
        Search(warm_share=0.4), (16,), False, (job.member.loss, job.folder / "warm")
    )
    starts = []

    def trial(name, smoothing):
        settings = kit.member(backbones["bert"], loss__smoothing=smoothing)
        own = replace(job, folder=job.folder / name, member=settings, hooks=config)
        kit.fit(own, lambda plan, first: starts.append(first) or kit.bare_feed(plan, first))
        return open_member(own.folder).validation_logits()

    first, other, again = trial("000", 0.2), trial("001", 0), trial("002", 0.2)
    assert starts == [0, 8, 8]
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other, atol=1e-2)
