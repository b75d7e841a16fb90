"""A supervised contrastive term (Khosla et al., 2020), against rows of earlier steps.

Within a batch, a rare class would seldom find a partner, and a row's cost would depend on how the
batch is cut among workers. So each row is compared with a memory bank of the latest rows of every
class.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from codeprint.arrays import Ints

ROWS_PER_CLASS = 32
TEMPERATURE = 0.1


class ContrastiveLoss(nn.Module):
    kept: Tensor  # The memory bank, [classes, ROWS_PER_CLASS, width]: newest first, 0 if empty

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("kept", torch.zeros(classes, ROWS_PER_CLASS, width))

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        """For each row, the mean, over its class's rows in the bank, of -log softmax(similarity).

        The softmax is over the whole bank. A row whose class is not in the bank yet costs 0.
        """
        filled = self.kept.any(-1)
        similarities = normalize(features) @ self.kept.flatten(0, 1).T / TEMPERATURE
        costs = -similarities.masked_fill(~filled.flatten(), -1e4).log_softmax(-1)
        own_class = costs.unflatten(1, filled.shape).take_along_dim(classes[:, None, None], 1)[:, 0]
        return (own_class * filled[classes]).sum(1) / filled[classes].sum(1).clamp(min=1)

    def remember(self, features: Tensor, classes: Ints) -> None:
        for row, label in zip(normalize(features), classes.tolist(), strict=True):
            self.kept[label] = torch.cat([row[None], self.kept[label, :-1]])
