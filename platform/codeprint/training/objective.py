"""What a step minimises. It is one module, so that data parallelism sees the whole graph."""

import torch
from torch import Tensor, nn

from codeprint.arrays import Ints
from codeprint.config import Loss
from codeprint.nn.classifier import Classifier
from codeprint.nn.packing import Packed, to_device
from codeprint.training.contrastive import ContrastiveLoss
from codeprint.training.loss import class_weights, row_losses


class Objective(nn.Module):
    """`counts` are each class's rows in an epoch before thinning, and `drawn` those after it.

    A row of a thinned class stands for those left out, so the expected gradient stays the same.
    """

    def __init__(self, model: Classifier, settings: Loss, counts: Ints, drawn: Ints) -> None:
        super().__init__()
        self.model, self.counts, device = model, counts, model.hardware.device
        self.stands_for = (counts / drawn).astype("float32")
        self.device_stands_for = to_device(self.stands_for, device)
        self.contrast = ContrastiveLoss(len(counts), model.head.in_features).to(device)
        self.use(settings)

    def use(self, settings: Loss) -> None:
        self.settings = settings
        self.weights = class_weights(self.counts, settings.weight_exponent)
        self.device_weights = to_device(self.weights, self.model.hardware.device)

    def total_weight(self, classes: Ints) -> float:
        return float((self.weights * self.stands_for)[classes].sum())

    def forward(self, batch: Packed, classes: Tensor) -> tuple[Tensor, Tensor]:
        """The rows' summed loss, and their pooled features."""
        features, weights = self.model.features(batch), self.device_weights
        rows = row_losses(self.model.head(features), classes, weights, self.settings)
        if strength := self.settings.contrastive:
            rows = rows + strength * weights[classes] * self.contrast(features, classes)
        return torch.dot(rows, self.device_stands_for[classes]), features.detach()
