from dataclasses import replace

import numpy as np
import pytest

from codeprint.ensembles.stacking import Stacking
from codeprint.errors import UserError
from codeprint.metrics import macro_f1_of
from codeprint.reporting.calibration import Reliability


def drawn(rows, seed, shares=(0.5, 0.5), human=0):
    """`sharp` is right most often but overconfident, `steady` is weaker, and `noise` is noise."""
    rng, shares = np.random.default_rng(seed), np.array(shares)
    truth = rng.choice(len(shares), rows, p=shares)
    signal = np.eye(len(shares))[truth] - 1 / len(shares)
    logits = {
        name: (scale * (strength * signal + rng.normal(size=signal.shape))).astype(np.float32)
        for name, strength, scale in (("sharp", 2, 10), ("steady", 1.5, 1), ("noise", 0, 10))
    }
    return Stacking(logits, rng.random(rows), truth, shares, human, ["steady"])


def test_it_beats_every_member_ignores_noise_and_is_calibrated():
    combiner, _ = replace(drawn(1000, 0), transferring=[]).fit()
    new = drawn(5000, 1)
    verdicts = combiner.decide(new.logits, new.rarity)
    best = max(macro_f1_of(new.truth, own.argmax(1)) for own in new.logits.values())
    assert macro_f1_of(new.truth, verdicts.classes) > best + 0.02
    assert combiner.weights["noise"] < 0.02
    assert Reliability.of(verdicts.probabilities.max(1), verdicts.classes == new.truth).error < 0.02


def test_a_rows_reported_verdict_owes_nothing_to_its_own_label():
    rows = drawn(60, 0)
    rows.truth[:] = np.sort(rows.truth)
    edge = np.flatnonzero(rows.truth)[0]  # Relabelled, this row moves no row to another fold.
    before = rows.fit()[1].probabilities
    rows.truth[edge] = 0
    after = rows.fit()[1].probabilities
    assert (before[edge] == after[edge]).all()
    assert (before[edge + 1] != after[edge + 1]).all()


@pytest.mark.parametrize("human", [0, 1, None])
def test_on_unfamiliar_rows_the_member_that_transfers_decides(human):
    combiner, _ = drawn(1000, 0, human=human).fit()
    new, reference_class = drawn(2000, 1), combiner.reference_class
    new.logits["sharp"][:, 1 - reference_class] += 100  # As under a shift, it accuses everyone.
    near, far = (combiner.decide(new.logits, np.full(2000, rarity)) for rarity in (0.5, 2))
    accused = [
        (one.classes != reference_class)[new.truth == reference_class].mean() for one in (near, far)
    ]
    assert accused[0] > 0.9
    assert accused[1] < (0.3 if human is None else 0.08)
    assert (far.classes != reference_class)[new.truth != reference_class].mean() > 0.35
    assert (far.unfamiliarity == 1).all()
    np.testing.assert_allclose(far.probabilities.sum(1), 1)


@pytest.mark.parametrize("shares", [(0.7, 0.2, 0.1), (0.5, 0.5), (1 / 11,) * 11])
@pytest.mark.parametrize("rarity", [0.97, 2])
@pytest.mark.parametrize("rate", [None, 0.1])
def test_the_guard_never_adds_to_the_case_against_a_person(shares, rarity, rate):
    combiner, _ = drawn(500, 0, shares).fit()
    new = drawn(2000, 1, shares)
    near, far = (combiner.decide(new.logits, np.full(2000, one), rate) for one in (0.5, rarity))
    assert (far.probabilities[:, 0] >= near.probabilities[:, 0]).all()
    assert not far.classes[near.classes == 0].any()


def test_a_member_that_knows_nothing_is_no_guard():
    assert not replace(drawn(2000, 0), transferring=["noise"]).fit()[0].guard_weights


def test_the_decision_rule_helps_rare_classes():
    shares = (0.88, 0.04, 0.04, 0.02, 0.018, 0.002)
    new, gains = drawn(20_000, 99, shares), []
    for seed in range(3):
        rows = drawn(1000, seed, shares)  # With a weak member, a rare class is never the likeliest.
        combiner, _ = replace(rows, logits={"steady": rows.logits["steady"]}, transferring=[]).fit()
        verdicts = combiner.decide(new.logits, new.rarity)
        plain = verdicts.probabilities.argmax(1)
        gains.append(macro_f1_of(new.truth, verdicts.classes) - macro_f1_of(new.truth, plain))
    assert min(gains) > 0.02


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_an_operating_point_holds_on_new_rows(rate):
    new, accused = drawn(10_000, 99), []
    for seed in range(20):
        called = drawn(1000, seed).fit()[0].decide(new.logits, new.rarity, rate).classes
        accused.append(called[new.truth == 0].mean())
    assert 0.6 * rate < np.mean(accused) < 1.3 * rate


def test_an_operating_point_needs_a_human_class():
    with pytest.raises(UserError, match=r"ensemble\.human=LABEL"):
        drawn(100, 0, human=None).fit(0.1)


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_a_validation_split_may_be_tiny_and_lack_classes(rows):
    combiner, verdicts = drawn(rows, 3, (0.1, 0.8, 0.05, 0.05)).fit()
    assert np.isfinite([*combiner.bias, combiner.guard_bias, *verdicts.probabilities.flat]).all()
