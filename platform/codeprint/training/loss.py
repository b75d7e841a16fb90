"""Class-weighted cross-entropy with label smoothing, row by row.

The caller sums the rows and divides by the weight of the whole step, once. A mean of the
micro-batches' weighted means would be a different gradient.
"""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from codeprint.arrays import Ints
from codeprint.config import Loss


def class_weights(counts: Ints, exponent: float) -> NDArray[np.float32]:
    """count ** -exponent, scaled to a mean of 1."""
    weights = counts.astype(np.float64) ** -exponent
    return (weights / weights.mean()).astype(np.float32)


def row_losses(logits: Tensor, classes: Tensor, weights: Tensor, settings: Loss) -> Tensor:
    """With p the predicted probabilities, y the true class and K classes, a row costs

    row:    -w[y] * ((1 - ε) log p[y] + ε/K Σ log p[c])
    torch:  -(w[y] * (1 - ε) log p[y] + ε/K Σ w[c] log p[c])

    Under `torch`, a rare class's large weight multiplies its share of ε, and can outweigh the
    true class. Focal loss (Lin et al., 2017) multiplies either by (1 - p[y]) ** focal.
    """
    torch_formula = settings.formula == "torch"
    losses = cross_entropy(
        logits,
        classes,
        weights if torch_formula else None,
        reduction="none",
        label_smoothing=settings.smoothing,
    )
    if settings.focal:
        log_p = -cross_entropy(logits, classes, reduction="none")
        one_minus_p = -log_p.expm1()
        # For an exponent below 1, the gradient at 0 would be infinite.
        losses = losses * one_minus_p.clamp(min=1e-8) ** settings.focal
    return losses if torch_formula else losses * weights[classes]
