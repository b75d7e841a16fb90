"""The training loop, for members and trials, on one CPU or many GPUs. Every worker runs it."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from codeprint.arrays import Logits
from codeprint.config import TransformerSettings
from codeprint.nn.backbones import load_encoder
from codeprint.nn.classifier import Classifier
from codeprint.nn.hardware import Hardware
from codeprint.nn.trained_head import head_to_keep
from codeprint.storage import Location
from codeprint.training import checkpoint, distributed
from codeprint.training.job import Job, TokenisedCorpus
from codeprint.training.learner import Learner
from codeprint.training.objective import Objective
from codeprint.training.plan import Plan, Step
from codeprint.training.validation import Diverged, Validation

# Stores the trained model, with the stride that was chosen and the validation logits at it.
Save = Callable[[Classifier, int, Logits], None]


@dataclass
class _LogInterval:
    """What the steps since the last log have added up to."""

    losses: list[torch.Tensor] = field(default_factory=list)
    tokens: int = 0
    began: float = field(default_factory=time.monotonic)


class Trainer:
    def __init__(self, job: Job[TransformerSettings, TokenisedCorpus], *, gpu: bool) -> None:
        self.job = job
        self.settings = job.member
        self.plan = Plan(job.data.train, job.member, job.data.tokenisation.tokens_in_window)
        self.model = self._build_model(gpu)
        self.objective = Objective(self.model, self.settings.loss, *self.plan.class_counts())
        self.learner = Learner(self.objective, self.settings.train, self.plan.total_steps)
        self.validation = Validation(job, self.model)
        self.warm_start = job.hooks.warm_start(self.plan.total_steps)
        self.warm_steps = self.warm_start.steps if self.warm_start else 0

        start = distributed.on_main_worker(self._folder_to_start_from)
        self.history, self.best_weights = checkpoint.restore(start, self.learner)
        self.best_logits: Logits | None = None
        self.history.total_steps = self.plan.total_steps
        self.history.epoch_steps = self.plan.epoch_steps
        self._announce_work()
        self.checkpointed_at = time.monotonic()

    def fit(self, feed: Callable[[Plan, int], Iterator[Step]], save: Save) -> None:
        """Train from the latest checkpoint on. The history in the job's folder tells the outcome.

        `feed` gives the plan's steps, from a step number on.
        """
        history = self.history
        try:
            self._train(feed(self.plan, history.step))
            if history.outcome == "running":
                self._finish(save)
        except Diverged as error:
            history.outcome = "failed"
            history.reason = f"{error} at step {history.step}. Try a lower train.lr."
        distributed.on_main_worker(self._close)

    def _train(self, steps: Iterator[Step]) -> None:
        history = self.history
        rungs = self.job.hooks.rungs(history.total_steps)
        log_every = int(np.clip(history.total_steps // 100, 5, 100))
        if self.warm_start and history.step < self.warm_steps:
            self.objective.set_loss(self.warm_start.loss)

        interval = _LogInterval()
        while not self._out_of_patience():
            step = next(steps, None)
            if step is None:
                return
            # Seeded by step, so that dropout after a resume is what it would have been.
            torch.manual_seed(hash((self.settings.train.seed, history.step, distributed.rank())))
            interval.losses.append(self.learner.step(step))
            interval.tokens += sum(self.model.sequence_lengths(step.windows))
            history.step += 1

            epoch_ends = history.step % history.epoch_steps == 0
            is_milestone = epoch_ends or history.step in rungs or history.step == self.warm_steps
            if history.step % log_every and not is_milestone:
                continue  # What follows makes the host wait for the device.
            self._log(interval)
            if history.step in rungs and self._is_pruned(rungs[history.step]):
                history.outcome = "pruned"
                history.reason = f"Behind at {rungs[history.step]}"
                return
            if epoch_ends and history.epoch_steps < history.total_steps:
                self._validate_epoch()
            if history.step == self.warm_steps:
                self.objective.set_loss(self.settings.loss)
            distributed.on_main_worker(self._save_progress)
            interval = _LogInterval()

    def _finish(self, save: Save) -> None:
        """Score the best epoch at every stride, and save it with the stride that is chosen."""
        history = self.history
        hooks = self.job.hooks
        if self.best_weights:
            self.model.load_state_dict(self.best_weights)
        strides = hooks.strides_to_score(self.settings.windows)
        scores, logits = self.validation.final(strides, self.best_logits)
        stride = hooks.choose_stride(scores)
        history.stride_scores = {str(one): score for one, score in scores.items()}
        history.stride = stride
        history.score = scores[stride]
        if not history.epoch_scores:
            history.record(validation_macro_f1=scores[stride])
        if distributed.rank() == 0:
            history.write(self.job.folder)
            save(self.model, stride, logits[stride])
        history.outcome = "complete"  # Only now, so that it always means a saved member.

    def _close(self) -> None:
        self._report()
        if self.history.outcome != "failed":
            checkpoint.discard(self.job.folder)

    def _build_model(self, gpu: bool) -> Classifier:
        encoder = self.settings.encoder
        train = self.settings.train
        tokenisation = self.job.data.tokenisation
        hardware = Hardware.detect(train.precision, self.job.resources, gpu=gpu)
        torch.manual_seed(train.seed)
        backbone = load_encoder(encoder, tokenisation.backbone)
        labels = self.job.data.labels
        special_tokens = tokenisation.special_tokens
        model = Classifier(backbone, special_tokens, encoder.pooling, len(labels), hardware)
        if head := head_to_keep(tokenisation.backbone, encoder, labels):
            model.head.load_state_dict(head)
        return model

    def _announce_work(self) -> None:
        """Tell the model how much work is left, so that it can decide whether to compile."""
        steps = self.history.total_steps - self.history.step
        rows = steps * self.settings.train.batch // distributed.world_size()
        # A backward pass costs two forward ones, and a window is about half full.
        self.model.expect_tokens(3 * rows * self.settings.windows.size // 2)

    def _log(self, interval: _LogInterval) -> None:
        own_loss = float(torch.stack(interval.losses).mean())
        loss = sum(distributed.gather(own_loss))
        if not math.isfinite(loss):
            raise Diverged("The loss is not finite")
        lr = float(self.learner.schedule.get_last_lr()[0])
        speed = interval.tokens / (time.monotonic() - interval.began)
        self.history.path = self.model.code_path
        self.history.record(loss=loss, lr=lr, tokens_per_second=speed)

    def _validate_epoch(self) -> None:
        score, logits = self.validation.check()
        self.history.record(validation_macro_f1=score)
        self.history.epoch_scores.append(score)
        if self.history.epochs_since_best == 0:
            weights = self.model.state_dict()
            self.best_weights = {name: one.to("cpu", copy=True) for name, one in weights.items()}
            self.best_logits = logits

    def _out_of_patience(self) -> bool:
        patience = self.settings.train.patience
        if not (patience and self.history.epoch_scores):
            return False
        return self.history.epochs_since_best >= patience

    def _is_pruned(self, rung: str) -> bool:
        score, _ = self.validation.check()
        self.history.checks[rung] = score
        self.history.record(check_macro_f1=score)
        job = self.job
        return distributed.on_main_worker(lambda: job.hooks.should_prune(job, rung, score))

    def _folder_to_start_from(self) -> Location:
        """The run's own folder, or the warm start's if only that one has a checkpoint."""
        own = self.job.folder
        checkpoint.remove_drafts(own)
        if self.warm_start and not checkpoint.exists(own):
            return checkpoint.find_shared(self.warm_start.folder) or own
        return own

    def _save_progress(self) -> None:
        history = self.history
        if self.warm_start and history.step == self.warm_steps:
            checkpoint.share(self.warm_start.folder, self.learner, history, self.best_weights)
        minutes = (time.monotonic() - self.checkpointed_at) / 60
        epoch_ends = history.step % history.epoch_steps == 0
        between_epochs = epoch_ends and history.step < history.total_steps
        if between_epochs or minutes >= self.job.resources.checkpoint_minutes:
            checkpoint.save(self.job.folder, self.learner, history, self.best_weights)
            self.checkpointed_at = time.monotonic()
        self._report()

    def _report(self) -> None:
        self.history.write(self.job.folder)
        self.job.board.publish(self.job.key, self.history)
