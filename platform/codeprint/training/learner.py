"""One optimiser step. It is the same step for any number of workers and micro-batches."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from transformers import get_scheduler

from codeprint.arrays import Ints
from codeprint.config import Train
from codeprint.errors import RunError
from codeprint.nn.packing import PackedBatch, to_device, tokens_in, worker_share
from codeprint.nn.token_budget import is_out_of_memory
from codeprint.training import distributed
from codeprint.training.objective import Objective
from codeprint.training.plan import Step

EMPTY_PASS_TOKENS = 8


@dataclass
class _Share:
    """The result of one worker's part of a step."""

    loss: Tensor
    row_features: list[tuple[Ints, Tensor]] = field(default_factory=list)
    is_reduced: bool = False  # Whether its gradient has been summed with the other workers'.


class Learner:
    def __init__(self, objective: Objective, train: Train, total_steps: int) -> None:
        model = objective.model
        device = model.hardware.device
        self.objective = objective
        self.model = model
        self.clip = train.clip
        self.parameters = list(model.parameters())
        groups: list[dict[str, Any]] = [  # Biases and norms don't decay.
            {"params": [p for p in self.parameters if p.ndim > 1]},
            {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, train.lr, weight_decay=train.weight_decay, fused=True
        )
        warmup = int(np.ceil(train.warmup * total_steps))
        self.schedule = get_scheduler(train.schedule, self.optimizer, warmup, total_steps)
        is_fp16 = model.hardware.dtype == torch.float16
        self.scaler = torch.amp.GradScaler(device.type, enabled=is_fp16)
        self.tokens_known_to_fit = 0  # The largest micro-batch that has run beside AdamW's state.
        self.ddp = None
        if distributed.world_size() > 1:
            self.ddp = DistributedDataParallel(
                objective,
                broadcast_buffers=False,
                find_unused_parameters=model.packed is None,
                gradient_as_bucket_view=True,
            )
        elif device.type == "cpu" and model.packed:
            # Sparse gradients are added into one dense gradient that is kept. Otherwise every
            # backward pass allocates and zeroes a table as large as the vocabulary.
            embeddings: Any = model.encoder.get_input_embeddings()
            embeddings.sparse = True
            embeddings.weight.grad = torch.zeros_like(embeddings.weight)

    def step(self, step: Step) -> Tensor:
        """Learn from this worker's share of `step`. Returns its part of the step's loss."""
        loss = self.accumulate(step)
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.parameters, self.clip, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.schedule.step()
        self._zero_gradients()
        return loss

    def accumulate(self, step: Step) -> Tensor:
        """Leave the whole step's gradient on every worker."""
        if not self.model.training:
            self.model.train()
        lengths = [len(window) for window in step.windows]
        own_rows = worker_share(lengths, distributed.rank(), distributed.world_size())
        share = _Share(torch.zeros((), device=self.model.hardware.device))
        if own_rows:
            windows = [step.windows[row] for row in own_rows]
            share = self.model.with_fallbacks(lambda: self._run_share(step, own_rows), windows)
        if self.ddp and not share.is_reduced:
            self._join_reduction(step)
        if self.objective.settings.contrastive:
            self._remember(step, share.row_features)
        return share.loss

    def _run_share(self, step: Step, own_rows: list[int]) -> _Share:
        """Compute the gradient of this worker's rows. If that fails, no gradient is left.

        A worker can start over by itself, but not once its gradient is being reduced. So the last
        backward pass overlaps with the reduction only if its micro-batch is known to fit.
        """
        # Every worker sees all the step's classes, so the total weight needs no communication.
        scale = 1 / self.objective.total_weight(step.classes)
        batches = list(self.model.batches([step.windows[row] for row in own_rows]))
        share = _Share(torch.zeros((), device=self.model.hardware.device))
        for number, (group, batch) in enumerate(batches, 1):
            rows = np.array(own_rows)[group]
            tokens = tokens_in(batch.lengths, padded=not self.model.packs)
            share.is_reduced = number == len(batches) and tokens <= self.tokens_known_to_fit
            try:
                loss, features = self._backward(
                    batch, step.classes[rows], scale, reduce=share.is_reduced
                )
            except Exception:
                self._zero_gradients()
                self.tokens_known_to_fit = 0
                raise
            share.loss += loss * scale
            share.row_features.append((rows, features))
            if self.optimizer.state:  # AdamW allocates it in its first step.
                self.tokens_known_to_fit = max(self.tokens_known_to_fit, tokens)
        return share

    def _join_reduction(self, step: Step) -> None:
        """DDP reduces gradients only in a backward pass, so run a tiny one that adds nothing."""
        windows = [step.windows[0][:EMPTY_PASS_TOKENS]]
        [(_, batch)] = self.model.batches(windows)
        empty_pass = partial(self._backward, batch, step.classes[:1], scale=0.0, reduce=True)
        self.model.with_fallbacks(empty_pass, windows)

    def _backward(
        self, batch: PackedBatch, classes: Ints, scale: float, *, reduce: bool
    ) -> tuple[Tensor, Tensor]:
        """Add `scale` times the batch's gradient. Returns its loss and its pooled features."""
        with self.ddp.no_sync() if self.ddp and not reduce else nullcontext():
            objective = self.ddp or self.objective
            loss, features = objective(batch, to_device(classes, self.model.hardware.device))
            try:
                # DDP averages the workers' gradients, and we want their sum.
                self.scaler.scale(loss * (scale * distributed.world_size())).backward()
            except RuntimeError as error:
                if self.ddp and reduce and is_out_of_memory(error):
                    # DDP can't take back part of a reduction. The workers must start again.
                    raise RunError(
                        "A worker's memory filled up while gradients were being reduced. Free the "
                        f"device, or set resources.micro_batch_tokens below {len(batch.ids)}."
                    ) from error
                raise
        return loss.detach(), features

    def _zero_gradients(self) -> None:
        # Gradients are kept on a CPU, where new ones cost page faults, and under DDP, where they
        # are views of its buckets.
        self.optimizer.zero_grad(set_to_none=self.model.hardware.is_gpu and self.ddp is None)

    def _remember(self, step: Step, row_features: list[tuple[Ints, Tensor]]) -> None:
        """Add the whole step's features to the contrastive memory bank, on every worker."""
        contrast = self.objective.contrast
        step_features = contrast.kept.new_zeros(len(step.classes), contrast.kept.shape[-1])
        for rows, features in row_features:
            step_features[to_device(rows, step_features.device)] = features
        if self.ddp:
            torch.distributed.all_reduce(step_features)
        contrast.remember(step_features, step.classes)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # A scaler that was off, on other hardware, saved nothing.
                part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        return {
            "objective": self.objective,
            "optimizer": self.optimizer,
            "schedule": self.schedule,
            "scaler": self.scaler,
        }
