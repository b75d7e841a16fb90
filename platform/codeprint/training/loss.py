"""Class-weighted cross-entropy with label smoothing, as a sum.

The caller divides by the weight of the whole step, once. A mean of the micro-batches' weighted
means would be a different gradient.
"""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from codeprint.config import Loss
from codeprint.corpus.sampling import Ints


def class_weights(counts: Ints, exponent: float) -> NDArray[np.float32]:
    """count ** -exponent, scaled to a mean of 1."""
    weights = counts.astype(np.float64) ** -exponent
    return (weights / weights.mean()).astype(np.float32)


def loss_sum(logits: Tensor, classes: Tensor, weights: Tensor, settings: Loss) -> Tensor:
    """With p the predicted probabilities, y the true class and K classes, a row costs

    row:    -w[y] * ((1 - ε) log p[y] + ε/K Σ log p[c])
    torch:  -(w[y] * (1 - ε) log p[y] + ε/K Σ w[c] log p[c])

    Under `torch`, a rare class's large weight multiplies its share of ε, and can outweigh the
    true class.
    """
    smoothing = settings.smoothing
    if settings.formula == "torch":
        return cross_entropy(logits, classes, weights, reduction="sum", label_smoothing=smoothing)
    rows = cross_entropy(logits, classes, reduction="none", label_smoothing=smoothing)
    return (rows * weights[classes]).sum()
