"""What a step minimises. It is one module, so that data parallelism sees the whole graph."""

import torch
from torch import Tensor, nn

from codeprint.arrays import Ints
from codeprint.config import Loss
from codeprint.nn.classifier import Classifier
from codeprint.nn.packing import PackedBatch, to_device
from codeprint.training.contrastive import ContrastiveLoss
from codeprint.training.loss import class_weights, row_losses


class Objective(nn.Module):
    """`counts` are each class's rows in an epoch before thinning, and `drawn` those after it.

    A row's importance weight is its class's `counts / drawn`. It makes up for the rows that were
    left out, so the expected gradient stays the same.
    """

    def __init__(self, model: Classifier, settings: Loss, counts: Ints, drawn: Ints) -> None:
        super().__init__()
        device = model.hardware.device
        self.model = model
        self.counts = counts
        self.importance = (counts / drawn).astype("float32")
        self.device_importance = to_device(self.importance, device)
        self.contrast = ContrastiveLoss(len(counts), model.head.in_features).to(device)
        self.set_loss(settings)

    def set_loss(self, settings: Loss) -> None:
        self.settings = settings
        self.weights = class_weights(self.counts, settings.weight_exponent)
        self.device_weights = to_device(self.weights, self.model.hardware.device)

    def total_weight(self, classes: Ints) -> float:
        return float((self.weights * self.importance)[classes].sum())

    def forward(self, batch: PackedBatch, classes: Tensor) -> tuple[Tensor, Tensor]:
        """The rows' summed loss, and their pooled features."""
        features = self.model.features(batch)
        weights = self.device_weights
        losses = row_losses(self.model.head(features), classes, weights, self.settings)
        if self.settings.contrastive:
            contrastive = self.contrast(features, classes)
            losses = losses + self.settings.contrastive * weights[classes] * contrastive
        return torch.dot(losses, self.device_importance[classes]), features.detach()
