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
from codeprint.model.store import Logits, SavedMember
from codeprint.model.weights import save_member
from codeprint.storage import Location
from codeprint.training import checkpoint, halving, team
from codeprint.training.job import WARM, History, Job
from codeprint.training.learner import Learner
from codeprint.training.objective import Objective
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
        budget, compile = job.resources.micro_batch_tokens, job.resources.compile
        hardware = Hardware.detect(train.precision, budget, gpu=gpu, compile=compile)
        torch.manual_seed(train.seed)
        classes, steps = len(job.data.labels), self.plan.total_steps
        self.model = Classifier(
            load_encoder(encoder, job.data.source),
            job.data.frame,
            encoder.pooling,
            classes,
            hardware,
        )
        self.objective = Objective(self.model, job.settings.loss, *self.plan.class_counts())
        self.learner = Learner(self.objective, train, steps)
        self.validation = Validation(job, self.model)
        self.warm_steps = job.contest.warm_steps(steps) if job.contest else 0
        self.history, self.best = checkpoint.restore(team.from_leader(self._start), self.learner)
        self.best_logits: Logits | None = None
        self.history.total_steps, self.history.epoch_steps = steps, self.plan.epoch_steps
        self.history.path = f"{'packed' if self.model.packs else 'padded'} {hardware}"
        if self.model.packs and (stack := self.model.stack):
            # A backward pass costs two forward ones, and a window is about half full.
            rows = (steps - self.history.step) * train.batch // team.size()
            stack.expect(3 * rows * job.settings.windows.size // 2)
            self.history.path += ", compiled" if stack.compiled else ""
        self.saved_at = time.monotonic()

    def train(self, steps: Iterator[Step]) -> None:
        history, contest = self.history, self.job.contest
        total, warm_steps = history.total_steps, self.warm_steps
        rungs = halving.rungs(total, contest.search, warm_steps) if contest else {}
        if contest and contest.warm and history.step < warm_steps:
            self.objective.use(contest.warm)
        every = int(np.clip(total // 100, 5, 100))
        losses, tokens, since = [], 0, time.monotonic()
        while not self._out_of_patience() and (step := next(steps, None)):
            # Seeded by step, so that dropout after a resume is what it would have been.
            torch.manual_seed(hash((self.job.settings.train.seed, history.step, team.rank())))
            losses.append(self.learner.step(step))
            tokens += sum(map(len, step.windows)) + len(step.windows) * self.model.frame.size
            history.step += 1
            epoch_ends = history.step % history.epoch_steps == 0
            if history.step % every and not epoch_ends and history.step not in (warm_steps, *rungs):
                continue  # Only from here on does the host wait for the device.
            self._log(float(torch.stack(losses).mean()), tokens, since)
            if history.step in rungs and not self._survives(rungs[history.step]):
                history.outcome, history.reason = "pruned", f"Behind at {rungs[history.step]}"
                return
            if epoch_ends and history.epoch_steps < total:
                self._judge_epoch()
            if history.step == warm_steps:
                self.objective.use(self.job.settings.loss)
            team.from_leader(self._save)
            losses, tokens, since = [], 0, time.monotonic()

    def finish(self) -> None:
        """Score the best epoch at every stride, and save it as a member with the best one."""
        job, history = self.job, self.history
        if self.best:
            self.model.load_state_dict(self.best)
        strides = job.contest.strides if job.contest else (job.settings.windows.stride,)
        scores, logits = self.validation.final(strides, self.best_logits)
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
        score, logits = self.validation.check()
        self.history.record(validation_macro_f1=score)
        self.history.epoch_scores.append(score)
        if self.history.epochs_since_best == 0:
            self.best = {k: v.to("cpu", copy=True) for k, v in self.model.state_dict().items()}
            self.best_logits = logits

    def _out_of_patience(self) -> bool:
        patience = self.job.settings.train.patience
        return bool(
            patience and self.history.epoch_scores and self.history.epochs_since_best >= patience
        )

    def _survives(self, rung: str) -> bool:
        contest, folder = self.job.contest, self.job.folder
        assert contest is not None
        score = self.history.checks[rung] = self.validation.check()[0]
        self.history.record(check_macro_f1=score)

        def decide() -> bool:
            others = [f for f in folder.parent.children() if f != folder and f.is_folder()]
            checks = [History.read(other).checks for other in others]
            rivals = [check[rung] for check in checks if rung in check]
            return halving.survives(score, rivals, contest.search.reduction)

        return not contest.can_lose or team.from_leader(decide)

    def _start(self) -> Location:
        """The run's own checkpoint or else, if a rival has already taken the shared steps, that."""
        own, shared = self.job.folder, self.job.folder.parent / WARM
        checkpoint.remove_drafts(own)
        fresh = self.warm_steps and not (own / checkpoint.FILE).exists()
        return shared if fresh and (shared / checkpoint.FILE).exists() else own

    def _save(self) -> None:
        history, folder = self.history, self.job.folder
        due = time.monotonic() - self.saved_at >= 60 * self.job.resources.checkpoint_minutes
        if history.step == self.warm_steps:
            checkpoint.save(folder.parent / WARM, self.learner, history, self.best)
        if due or (history.step % history.epoch_steps == 0 and history.step < history.total_steps):
            checkpoint.save(folder, self.learner, history, self.best)
            self.saved_at = time.monotonic()
        history.write(folder)
