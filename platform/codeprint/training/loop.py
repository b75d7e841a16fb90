"""The training loop, for members and trials, on one CPU or many GPUs. Every worker runs it."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

import numpy as np
import torch

from codeprint.corpus.plan import Plan, Step
from codeprint.model.backbones import load_encoder
from codeprint.model.classifier import Classifier
from codeprint.model.hardware import Hardware
from codeprint.model.store import SavedMember
from codeprint.model.weights import save_member
from codeprint.training import checkpoint, halving, team
from codeprint.training.job import History, Job
from codeprint.training.learner import Learner
from codeprint.training.validation import Diverged, Validation

# Gives the plan's steps from a step number on.
Feed = Callable[[Plan, int], Iterator[Step]]


def fit(job: Job, feed: Feed, *, gpu: bool = True) -> None:
    """Train `job`, or go on from its checkpoint. The folder's history tells how it ended."""
    run = Run(job, gpu)
    try:
        run.train(feed(run.plan, run.history.step))
        if run.history.outcome == "running":
            run.finish()
    except Diverged as error:
        run.history.outcome = "failed"
        run.history.reason = f"{error} at step {run.history.step}. Try a lower train.lr."
    team.from_leader(run.close)


class Run:
    def __init__(self, job: Job, gpu: bool) -> None:
        self.job, self.plan = job, job.plan()
        encoder, train = job.settings.encoder, job.settings.train
        hardware = Hardware.detect(train.precision, job.resources.micro_batch_tokens, gpu=gpu)
        torch.manual_seed(train.seed)
        classes, steps = len(job.data.labels), self.plan.total_steps
        self.model = Classifier(
            load_encoder(encoder, job.data.source),
            job.data.frame,
            encoder.pooling,
            classes,
            hardware,
        )
        self.learner = Learner(self.model, job.settings, self.plan.class_counts(), steps)
        self.validation = Validation(job, self.model)
        self.history, self.best = checkpoint.restore(job.folder, self.learner)
        self.history.total_steps, self.history.epoch_steps = steps, self.plan.epoch_steps
        self.history.path = f"{'packed' if self.model.packs else 'padded'} {hardware}"
        self.saved_at = time.monotonic()

    def train(self, steps: Iterator[Step]) -> None:
        history, contest = self.history, self.job.contest
        rungs = halving.rungs(history.total_steps, contest.search) if contest else {}
        every = int(np.clip(history.total_steps // 100, 5, 100))
        losses, tokens, since = [], 0, time.monotonic()
        while not self._out_of_patience() and (step := next(steps, None)):
            # Seeded by step, so that dropout after a resume is what it would have been.
            torch.manual_seed(hash((self.job.settings.train.seed, history.step, team.rank())))
            losses.append(self.learner.step(step))
            tokens += sum(map(len, step.windows)) + len(step.windows) * self.model.frame.size
            history.step += 1
            epoch_ends = history.step % history.epoch_steps == 0
            if history.step % every and not epoch_ends and history.step not in rungs:
                continue  # Only from here on does the host wait for the device.
            self._log(float(torch.stack(losses).mean()), tokens, since)
            if history.step in rungs and not self._survives(rungs[history.step]):
                history.outcome, history.reason = "pruned", f"Behind at {rungs[history.step]}"
                return
            if epoch_ends and history.epoch_steps < history.total_steps:
                self._judge_epoch()
            team.from_leader(self._save)
            losses, tokens, since = [], 0, time.monotonic()

    def finish(self) -> None:
        """Score the best epoch at every stride, and save it as a member with the best one."""
        job, history = self.job, self.history
        if self.best:
            self.model.load_state_dict(self.best)
        strides = job.contest.strides if job.contest else (job.settings.windows.stride,)
        scores, logits = self.validation.final(strides)
        tolerance = job.contest.search.stride_tolerance if job.contest else 0
        stride = halving.best_stride(scores, tolerance)
        history.stride_scores = {str(key): score for key, score in scores.items()}
        history.stride = stride
        if not history.epoch_scores:
            history.record(validation_macro_f1=scores[stride])
        if team.rank() == 0:
            settings = replace(job.settings, windows=replace(job.settings.windows, stride=stride))
            data = job.data
            provenance = data.provenance | {"run": job.key, "windows": asdict(settings.windows)}
            member = SavedMember(
                job.folder, job.name, settings, data.labels, data.frame, provenance
            )
            history.write(job.folder)
            save_member(member, self.model, data.tokenizer, logits[stride])
        history.outcome = "complete"  # Only now, so that it always means a saved member.

    def close(self) -> None:
        self.history.write(self.job.folder)
        if self.history.outcome != "failed":
            checkpoint.discard(self.job.folder)

    def _log(self, own_loss: float, tokens: int, since: float) -> None:
        loss = sum(team.gather(own_loss))
        if not math.isfinite(loss):
            raise Diverged("The loss is not finite")
        lr, speed = (
            float(self.learner.schedule.get_last_lr()[0]),
            tokens / (time.monotonic() - since),
        )
        self.history.record(loss=loss, lr=lr, tokens_per_second=speed)

    def _judge_epoch(self) -> None:
        score = self.validation.check()
        self.history.record(validation_macro_f1=score)
        self.history.epoch_scores.append(score)
        if self.history.epochs_since_best == 0:
            self.best = {k: v.to("cpu", copy=True) for k, v in self.model.state_dict().items()}

    def _out_of_patience(self) -> bool:
        patience = self.job.settings.train.patience
        return bool(
            patience and self.history.epoch_scores and self.history.epochs_since_best >= patience
        )

    def _survives(self, rung: str) -> bool:
        contest, folder = self.job.contest, self.job.folder
        assert contest is not None
        score = self.history.checks[rung] = self.validation.check()
        self.history.record(check_macro_f1=score)

        def decide() -> bool:
            others = [f for f in folder.parent.children() if f != folder and f.is_folder()]
            checks = [History.read(other).checks for other in others]
            rivals = [check[rung] for check in checks if rung in check]
            return halving.survives(score, rivals, contest.search.reduction)

        return not contest.can_lose or team.from_leader(decide)

    def _save(self) -> None:
        due = time.monotonic() - self.saved_at >= 60 * self.job.resources.checkpoint_minutes
        if due or self.history.step % self.history.epoch_steps == 0:
            checkpoint.save(self.job.folder, self.learner, self.history, self.best)
            self.saved_at = time.monotonic()
        self.history.write(self.job.folder)
