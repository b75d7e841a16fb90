"""One optimiser step. It is the same step for any number of workers and micro-batches."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from transformers import get_scheduler

from codeprint.arrays import Ints
from codeprint.config import Train
from codeprint.nn.packing import to_device, worker_share
from codeprint.training import distributed
from codeprint.training.objective import Objective
from codeprint.training.plan import Step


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
        # Gradients are kept on a CPU, where new ones cost page faults, and under DDP, where they
        # are views of its buckets.
        self.optimizer.zero_grad(set_to_none=self.model.hardware.is_gpu and self.ddp is None)
        return loss

    def accumulate(self, step: Step) -> Tensor:
        """Leave the whole step's gradient on every worker."""
        if not self.model.training:
            self.model.train()
        device = self.model.hardware.device
        own_rows = worker_share(
            [len(window) for window in step.windows], distributed.rank(), distributed.world_size()
        )
        # Every worker sees all the step's classes, so the total weight needs no communication.
        scale = 1 / self.objective.total_weight(step.classes)
        if (
            not own_rows
        ):  # A worker without rows must still join the reduction, with nothing to add.
            own_rows = [0]
            scale = 0.0
        batches = list(self.model.batches([step.windows[i] for i in own_rows]))
        total = torch.zeros((), device=device)
        row_features = []
        for number, (group, batch) in enumerate(batches, 1):
            rows = np.array(own_rows)[group]
            last = number == len(batches)
            with nullcontext() if last or self.ddp is None else self.ddp.no_sync():
                classes = to_device(step.classes[rows], device)
                loss, features = (self.ddp or self.objective)(batch, classes)
                # DDP averages, and we want a sum.
                self.scaler.scale(loss * (scale * distributed.world_size())).backward()
            total += loss.detach() * scale
            if scale:
                row_features.append((rows, features))
        if self.objective.settings.contrastive:
            self._remember(step, row_features)
        return total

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
