"""Fits the learned vote on the validation split. It has few parameters, since that may be small."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, logit
from sklearn.metrics import roc_auc_score

from codeprint.corpus.sampling import Ints
from codeprint.inference.combiner import Combiner, Verdicts
from codeprint.metrics import Floats, macro_f1
from codeprint.model.store import Logits

FOLDS = 5
PULL = 2.0  # Towards an even vote and no bias. It is worth a few rows, so it holds rare classes.
GUARD_ACCUSES = 0.05  # Of the human validation rows.
GUARD_NEEDS_AUC = 0.55  # Members that can't tell the classes apart even here are no guard.
EXPONENTS = np.linspace(0, 1, 11)
QUANTILES = 1000


@dataclass(frozen=True)
class Stacking:
    """The validation rows, and what is known beside them."""

    logits: Mapping[str, Logits]
    rarity: Floats
    truth: Ints
    shares: Floats  # Of each class in training.
    human: int | None
    transferring: Sequence[str]

    def fit(self, false_accusations: float | None = None) -> tuple[Combiner, Verdicts]:
        """The combiner, and each row's verdict from one that was fitted without that row."""
        rows = len(self.truth)
        folds = np.argsort(np.argsort(self.truth, kind="stable")) % FOLDS  # Stratified.
        held = [folds == fold for fold in np.unique(folds)]
        fitted = [self._rows(~inside | (rows == 1))._combiner() for inside in held]
        order = np.argsort(np.concatenate([np.flatnonzero(inside) for inside in held]))

        def out_of_fold(odds: list[float], rate: float | None) -> Verdicts:
            parts = [
                vars(replace(combiner, human_odds=odds).decide(own.logits, own.rarity, rate))
                for combiner, own in zip(fitted, map(self._rows, held), strict=True)
            ]
            return Verdicts(**{k: np.concatenate([p[k] for p in parts])[order] for k in parts[0]})

        combiner = self._combiner()
        innocence = out_of_fold([], None).probabilities[self.truth == self.human, combiner.pivot]
        odds = np.sort(-logit(innocence.clip(1e-15, 1 - 1e-15))).tolist()
        return replace(combiner, human_odds=odds), out_of_fold(odds, false_accusations)

    def _rows(self, chosen: NDArray[np.bool_]) -> "Stacking":
        logits = {name: own[chosen] for name, own in self.logits.items()}
        return replace(self, logits=logits, rarity=self.rarity[chosen], truth=self.truth[chosen])

    def _combiner(self) -> Combiner:
        weights, bias = _regress(np.stack(list(self.logits.values())), self.truth, self.shares)
        pivot = int(self.shares.argmax()) if self.human is None else self.human
        guard_weights, guard_bias = self._guard(pivot) if self.transferring else ({}, 0.0)
        combiner = Combiner(
            weights=dict(zip(self.logits, weights.tolist(), strict=True)),
            bias=bias.tolist(),
            boosts=[],
            pivot=pivot,
            pivot_is_human=self.human is not None,
            guard_weights=guard_weights,
            guard_bias=guard_bias,
            rarities=np.quantile(self.rarity, np.linspace(0, 1, QUANTILES)).tolist(),
            human_odds=[],
        )
        boosts = _boosts(np.exp(combiner.stacked(self.logits)), self.shares)
        return replace(combiner, boosts=boosts.tolist())

    def _guard(self, pivot: int) -> tuple[dict[str, float], float]:
        scores = np.stack([self.logits[name][:, pivot] for name in self.transferring])
        sides = np.array([self.shares[pivot], 1 - self.shares[pivot]])
        two = np.stack([scores, np.zeros_like(scores)], -1)
        weights, bias = _regress(two, (self.truth != pivot).astype(np.int64), sides)
        offset, inside = bias[1] - bias[0], self.truth == pivot
        if 0 < inside.mean() < 1 and roc_auc_score(inside, weights @ scores) < GUARD_NEEDS_AUC:
            return {}, 0.0
        if (humans := self.truth == self.human).any():
            offset = min(offset, np.quantile(weights @ scores[:, humans], GUARD_ACCUSES))
        return dict(zip(self.transferring, weights.tolist(), strict=True)), float(offset)


def _regress(logits: Logits, truth: Ints, shares: Floats) -> tuple[Floats, Floats]:
    """Softmax regression with a weight for each member, none negative, and a bias for each class.

    Members may have been trained with class weights, which one multiple of the log shares undoes.
    """
    members, _, classes = logits.shape
    even = np.concatenate([np.full(members, 1 / members), np.zeros(1 + classes)])
    wide, targets, prior = logits.astype(np.float64), np.eye(classes)[truth], np.log(shares)

    def parts(x: Floats) -> tuple[Floats, Floats]:
        return x[:members], x[members] * prior + x[members + 1 :]

    def loss(x: Floats) -> tuple[float, Floats]:
        weights, bias = parts(x)
        logs = log_softmax(np.tensordot(weights, wide, 1) + bias, 1)
        errors, away = np.exp(logs) - targets, x - even
        by_class = errors.sum(0)
        gradient = np.concatenate([np.tensordot(wide, errors), [by_class @ prior], by_class])
        return PULL * away @ away / 2 - (logs * targets).sum(), gradient + PULL * away

    bounds = [(0, None)] * members + [(None, None)] * (1 + classes)
    return parts(minimize(loss, even, jac=True, bounds=bounds, method="L-BFGS-B").x)


def _boosts(probabilities: Floats, shares: Floats) -> Floats:
    """Divide each probability by a power of its class's share: the power with the best macro F1
    that the probabilities themselves expect. No label enters, so two lucky rows can't move it."""

    def expected(exponent: float) -> float:
        called = np.eye(len(shares))[(probabilities / shares**exponent).argmax(1)]
        return macro_f1(probabilities.T @ called)

    return -max(EXPONENTS, key=expected) * np.log(shares)
