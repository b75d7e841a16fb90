import numpy as np
import pytest
import torch

from codeprint.config import Loss
from codeprint.training.contrastive import ROWS_PER_CLASS, TEMPERATURE, ContrastiveLoss
from codeprint.training.loss import class_weights, row_losses


def best_class_for_a_human_row(formula):
    weights = torch.from_numpy(class_weights(np.array([442_000, *[1_956] * 10]), 1))
    logits = torch.zeros(1, 11, requires_grad=True)
    optimizer = torch.optim.Adam([logits], 0.1)
    for _ in range(300):
        optimizer.zero_grad()
        row_losses(logits, torch.tensor([0]), weights, Loss(0.05, 1, formula)).backward()
        optimizer.step()
    return int(logits.argmax())


def test_smoothing_at_226_to_1_leaves_a_human_row_human():
    assert best_class_for_a_human_row(Loss().formula) == 0
    assert best_class_for_a_human_row("torch") != 0


def test_weights_follow_the_exponent():
    counts = np.array([400, 100])
    assert class_weights(counts, 0) == pytest.approx([1, 1])
    assert class_weights(counts, 0.5) == pytest.approx([2 / 3, 4 / 3])
    assert class_weights(counts, 1) * counts == pytest.approx([160, 160])


@pytest.mark.parametrize("formula", ["row", "torch"])
def test_the_formulas_are_the_documented_ones(formula):
    logits, weights = torch.tensor([[1.0, -1, 0.5]]), torch.tensor([0.2, 1.0, 1.8])
    log_p = logits.log_softmax(-1)[0]
    spread = (weights * log_p).sum() if formula == "torch" else weights[1] * log_p.sum()
    expected = -(weights[1] * 0.9 * log_p[1] + 0.1 / 3 * spread)
    assert torch.isclose(
        row_losses(logits, torch.tensor([1]), weights, Loss(0.1, 1, formula)), expected
    )


@pytest.mark.parametrize("focal", [0.5, 2])
def test_focal_loss_scales_a_row_by_its_doubt(focal):
    logits = torch.tensor([[1.0, -1], [-1, 1], [99, -99]], requires_grad=True)
    classes, weights = torch.zeros(3, dtype=torch.long), torch.ones(2)
    plain, focused = (row_losses(logits, classes, weights, Loss(focal=f)) for f in (0, focal))
    doubt = 1 - logits.softmax(-1)[:, 0]
    torch.testing.assert_close(focused, plain * doubt**focal, atol=2e-3, rtol=0)
    assert torch.autograd.grad(focused.sum(), logits)[0].isfinite().all()


def test_a_row_is_drawn_to_the_latest_rows_of_its_class():
    contrast, axes = ContrastiveLoss(3, 2), torch.eye(2)
    assert contrast(axes, torch.tensor([0, 1])).tolist() == [0, 0]
    contrast.remember(axes[[1] + [0] * ROWS_PER_CLASS + [1]], np.array([0] * 33 + [1]))
    near, far, alone = contrast(5 * axes[[0, 1, 0]], torch.tensor([0, 0, 2])).tolist()
    assert near == pytest.approx(np.log(32 + np.exp(-1 / TEMPERATURE)))
    assert far == pytest.approx(np.log(32 + np.exp(1 / TEMPERATURE)))
    assert alone == 0
