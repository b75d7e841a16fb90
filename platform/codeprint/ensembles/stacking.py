"""Fits the learned vote on the validation split. It has few parameters, since that may be small."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, logit
from sklearn.metrics import roc_auc_score

from codeprint.arrays import Floats, Ints, Logits, one_hot
from codeprint.ensembles.combiner import Combiner
from codeprint.ensembles.voting import Decisions
from codeprint.metrics import macro_f1_from_totals

FOLDS = 5
PULL = 2.0  # L2 penalty towards an even vote and no bias. It steadies classes with few rows.
GUARD_ACCUSES = 0.05  # Of the human validation rows.
GUARD_NEEDS_AUC = 0.55  # Members that can't tell the classes apart even here are no guard.
EXPONENTS = np.linspace(0, 1, 11)
QUANTILES = 1000


@dataclass(frozen=True)
class Stacking:
    """The validation rows that the vote is fitted on."""

    logits: Mapping[str, Logits]
    rarity: Floats
    truth: Ints
    shares: Floats  # Of each class in training.
    human: int | None  # The human class.
    transferring: Sequence[str]  # The members that the guard may use.

    def fit(self, false_accusations: float | None = None) -> tuple[Combiner, Decisions]:
        """The combiner, and each row's decision from one that was fitted without that row."""
        rank_by_class = np.argsort(np.argsort(self.truth, kind="stable"))
        folds = rank_by_class % FOLDS  # Stratified.
        held_out = [folds == fold for fold in np.unique(folds)]
        if len(self.truth) == 1:  # There is nothing else to fit on.
            fold_combiners = [self._combiner()]
        else:
            fold_combiners = [self._rows(~held)._combiner() for held in held_out]

        def out_of_fold(human_odds: list[float], rate: float | None) -> Decisions:
            classes = np.empty(len(self.truth), np.int64)
            probabilities = np.empty((len(self.truth), len(self.shares)))
            unfamiliarity = np.empty(len(self.truth))
            for combiner, held in zip(fold_combiners, held_out, strict=True):
                rows = self._rows(held)
                part = replace(combiner, human_odds=human_odds).decide(
                    rows.logits, rows.rarity, rate
                )
                classes[held] = part.classes
                probabilities[held] = part.probabilities
                unfamiliarity[held] = part.unfamiliarity
            return Decisions(classes, probabilities, unfamiliarity)

        combiner = self._combiner()
        of_humans = out_of_fold([], None).probabilities[self.truth == self.human]
        human_probability = of_humans[:, combiner.reference_class].clip(1e-15, 1 - 1e-15)
        human_odds = np.sort(-logit(human_probability)).tolist()
        return replace(combiner, human_odds=human_odds), out_of_fold(human_odds, false_accusations)

    def _rows(self, chosen: NDArray[np.bool_]) -> "Stacking":
        logits = {name: own[chosen] for name, own in self.logits.items()}
        return replace(self, logits=logits, rarity=self.rarity[chosen], truth=self.truth[chosen])

    def _combiner(self) -> Combiner:
        weights, bias = _regress(np.stack(list(self.logits.values())), self.truth, self.shares)
        reference = int(self.shares.argmax()) if self.human is None else self.human
        guard_weights, guard_bias = self._guard(reference) if self.transferring else ({}, 0.0)
        combiner = Combiner(
            weights=dict(zip(self.logits, weights.tolist(), strict=True)),
            bias=bias.tolist(),
            boosts=[],
            reference_class=reference,
            reference_is_human=self.human is not None,
            guard_weights=guard_weights,
            guard_bias=guard_bias,
            rarities=np.quantile(self.rarity, np.linspace(0, 1, QUANTILES)).tolist(),
            human_odds=[],
        )
        boosts = _boosts(np.exp(combiner.log_probabilities(self.logits)), self.shares)
        return replace(combiner, boosts=boosts.tolist())

    def _guard(self, reference: int) -> tuple[dict[str, float], float]:
        """Weights and a bias that tell the reference class from all the others together."""
        scores = np.stack([self.logits[name][:, reference] for name in self.transferring])
        is_reference = self.truth == reference
        two_class_logits = np.stack([scores, np.zeros_like(scores)], -1)
        two_class_shares = np.array([self.shares[reference], 1 - self.shares[reference]])
        weights, bias = _regress(
            two_class_logits, (~is_reference).astype(np.int64), two_class_shares
        )
        has_both_sides = is_reference.any() and not is_reference.all()
        if has_both_sides and roc_auc_score(is_reference, weights @ scores) < GUARD_NEEDS_AUC:
            return {}, 0.0
        offset = bias[1] - bias[0]
        humans = self.truth == self.human
        if humans.any():
            offset = min(offset, np.quantile(weights @ scores[:, humans], GUARD_ACCUSES))
        return dict(zip(self.transferring, weights.tolist(), strict=True)), float(offset)


def _regress(logits: Logits, truth: Ints, shares: Floats) -> tuple[Floats, Floats]:
    """Softmax regression with a weight for each member, none negative, and a bias for each class.

    Members may have been trained with class weights, which one multiple of the log shares undoes.
    """
    members, _, classes = logits.shape
    even = np.concatenate([np.full(members, 1 / members), np.zeros(1 + classes)])
    wide = logits.astype(np.float64)
    targets = one_hot(truth, classes)
    prior = np.log(shares)

    def parts(x: Floats) -> tuple[Floats, Floats]:
        return x[:members], x[members] * prior + x[members + 1 :]

    def loss(x: Floats) -> tuple[float, Floats]:
        weights, bias = parts(x)
        logs = log_softmax(np.tensordot(weights, wide, 1) + bias, 1)
        errors = np.exp(logs) - targets
        away = x - even
        by_class = errors.sum(0)
        gradient = np.concatenate([np.tensordot(wide, errors), [by_class @ prior], by_class])
        return PULL * away @ away / 2 - (logs * targets).sum(), gradient + PULL * away

    bounds = [(0, None)] * members + [(None, None)] * (1 + classes)
    return parts(minimize(loss, even, jac=True, bounds=bounds, method="L-BFGS-B").x)


def _boosts(probabilities: Floats, shares: Floats) -> Floats:
    """The logs of the factors that turn probabilities into the best decisions for macro F1.

    Each probability is divided by a power of its class's share. The power is chosen by the macro F1
    that the probabilities themselves expect. No label enters, so two lucky rows can't move it.
    """

    def expected(exponent: float) -> float:
        predicted = one_hot((probabilities / shares**exponent).argmax(1), len(shares))
        right = (probabilities * predicted).sum(0)
        return macro_f1_from_totals(right, probabilities.sum(0), predicted.sum(0))

    return -max(EXPONENTS, key=expected) * np.log(shares)
