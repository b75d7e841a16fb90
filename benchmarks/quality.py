"""The training time to reach the peer's best validation macro F1, on curves averaged over seeds.

Both sides are scored equally often, on first windows, and that time is not counted.
"""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from codeprint.arrays import as_column
from codeprint.corpus.labels import Labels
from codeprint.corpus.sampling import SHARD_ROWS
from codeprint.corpus.tokens.cache import TokenCache
from codeprint.metrics import confusion, macro_f1
from codeprint.nn.scoring import score
from codeprint.storage import Location
from codeprint.training.job import Job, TokenisedCorpus
from codeprint.training.loop import Trainer
from peer import Peer
from races import HUMAN_SHARE, OURS, THEIRS, Tokenised, mostly_human, ratio_of_times, train_peer
from throughput import now
from workloads import read_split

LOOKS = 12
FIRST_WINDOW = replace(THEIRS.windows, limit=1)


class Curve:
    def __init__(self, validation: Tokenised) -> None:
        self.validation, self.points = validation, []
        # Weights make the whole split stand for an 88%-human one, with less noise than a part.
        human = validation.classes == 0
        self.weights = np.where(
            human, HUMAN_SHARE / human.sum(), (1 - HUMAN_SHARE) / (~human).sum()
        )

    def after_step(self, step: int, steps: int, logits: Callable[[], np.ndarray]) -> None:
        if step == 0:
            self.began = now()
        elif step * LOOKS // steps > len(self.points):
            paused, truth, scored = now(), self.validation.classes, logits()
            matrix = confusion(truth, scored.argmax(-1), scored.shape[-1], self.weights)
            self.points.append((paused - self.began, macro_f1(matrix)))
            self.began += now() - paused


def theirs(train: Tokenised, curve: Curve, seed: int) -> None:
    def after_step(peer: Peer, step: int, steps: int) -> None:
        curve.after_step(
            step, steps, lambda: peer.updated().score(curve.validation.rows, FIRST_WINDOW)
        )

    train_peer(train, THEIRS.loss, seed, after_step)


def ours(train: Tokenised, curve: Curve, seed: int) -> None:
    names = tuple(map(str, np.unique(train.classes)))
    with tempfile.TemporaryDirectory() as scratch:
        cache = TokenCache(Location.of(scratch))
        for start in range(0, len(train.rows), SHARD_ROWS):
            cache.write_shard(
                start // SHARD_ROWS, as_column(train.rows[start : start + SHARD_ROWS])
            )
        cache.complete(train.classes)
        labels, settings = Labels(names, names), replace(OURS, train=replace(OURS.train, seed=seed))
        data = TokenisedCorpus(OURS.tokenisation(), labels, cache, cache, "")
        run = Trainer(Job("", "", cache.folder / "run", settings, data, cache.folder), gpu=True)
        plan, rows = run.plan, curve.validation.rows
        steps = plan.steps(0)
        for done in range(plan.total_steps + 1):
            if done:
                run.learner.step(next(steps))
            curve.after_step(
                done, plan.total_steps, lambda: score(run.model, rows, FIRST_WINDOW)[0]
            )


def measure(options: Namespace) -> dict[str, float]:
    train = Tokenised.of(mostly_human(read_split(options.data, "train")))
    validation = Tokenised.of(read_split(options.data, "validation"))
    points = {theirs: [], ours: []}
    for seed in range(options.repeats):
        for side, curves in points.items():
            side(train, curve := Curve(validation), seed)
            curves.append(curve.points)
    print(
        f"Macro F1 by training time, on {len(train.rows):,} rows: mean of {options.repeats} seeds"
    )
    for side, curves in points.items():
        print(f"  best of each seed, {side.__name__}:", np.round(np.max(curves, 1)[:, 1], 3))
    means = (np.mean(curves, 0).tolist() for curves in points.values())
    return ratio_of_times("time_to_f1_vs_tuned", *means)
