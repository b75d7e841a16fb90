"""The learned vote's arithmetic: from logits and a row's rarity to probabilities and a class.

On familiar code it is a weighted sum of all the members' logits. Most members take any unfamiliar
code for a machine's, so there a guard decides whether the row belongs to the reference class. The
guard uses only the members that transfer. The reference class is the human one if there is one, and
otherwise the commonest.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_softmax, logsumexp, softmax

from codeprint.arrays import Floats, Logits
from codeprint.ensembles.voting import Decisions
from codeprint.errors import UserError

GUARD_RAMP = (0.95, 0.99)  # The unfamiliarity at which the guard starts to count, and counts fully.


@dataclass(frozen=True)
class Combiner:
    weights: dict[str, float]
    bias: list[float]
    boosts: list[float]  # Added to log probabilities before the largest is taken, for macro F1.
    reference_class: int
    reference_is_human: bool
    guard_weights: dict[str, float]  # Empty if no member transfers.
    guard_bias: float
    rarities: list[float]  # Evenly spaced quantiles of the validation rows' rarity.
    human_odds: list[float]  # Sorted log odds against each human validation row, out of fold.

    def log_probabilities(self, logits: Mapping[str, Logits]) -> Floats:
        """[rows, classes], without the guard."""
        weighted = [weight * logits[name] for name, weight in self.weights.items()]
        return log_softmax(np.sum(weighted, 0) + np.array(self.bias), 1)

    def decide(
        self, logits: Mapping[str, Logits], rarity: Floats, false_accusations: float | None = None
    ) -> Decisions:
        reference = self.reference_class
        unfamiliarity = np.searchsorted(self.rarities, rarity) / len(self.rarities)
        every_class = self.log_probabilities(logits)
        others = np.where(np.arange(len(self.bias)) == reference, -np.inf, every_class)
        odds = logsumexp(others, 1) - every_class[:, reference]  # Log odds against the reference.
        boosted = log_softmax(others, 1) + self.boosts
        # Past these odds, the best of the other classes beats the reference once both are boosted.
        threshold = self.boosts[reference] - boosted.max(1)
        if false_accusations is not None:
            threshold = self.threshold(false_accusations)
        is_other = odds > threshold

        if self.guard_weights:
            trust = np.interp(unfamiliarity, GUARD_RAMP, (0, 1))
            guarded = (1 - trust) * odds + trust * self._guard_odds(logits)
            if false_accusations is None:
                threshold = threshold * (1 - trust)  # The guard's own threshold is 0.
            if self.reference_is_human:  # The guard can clear a person, and never accuses one.
                odds = np.minimum(odds, guarded)
                is_other &= odds > threshold
            else:
                odds = guarded
                is_other = odds > threshold

        probabilities = softmax(others, 1) * expit(odds)[:, None]
        probabilities[:, reference] = expit(-odds)
        classes = np.where(is_other, boosted.argmax(1), reference)
        return Decisions(classes, probabilities, unfamiliarity)

    def threshold(self, false_accusations: float) -> float:
        """The log odds that a human row like validation's exceeds with at most this probability.

        It is the split conformal bound.
        """
        humans = len(self.human_odds) if self.reference_is_human else None
        return self.human_odds[-accusations_allowed(false_accusations, humans)]

    def _guard_odds(self, logits: Mapping[str, Logits]) -> Floats:
        """The guard's own log odds against the reference class."""
        support = [
            w * logits[name][:, self.reference_class] for name, w in self.guard_weights.items()
        ]
        return self.guard_bias - np.sum(support, 0)


def accusations_allowed(rate: float, humans: int | None) -> int:
    """How many of the `humans` in validation, plus one new row, may be accused at this rate.

    `humans` is None if no class is human.
    """
    if humans is None:
        raise UserError(
            "ensemble.false_accusations needs a human class. Name it with ensemble.human=LABEL "
            "when the model is made."
        )
    allowed = int(rate * (humans + 1))
    if not allowed:
        raise UserError(
            f"ensemble.false_accusations={rate} needs at least {math.ceil(1 / rate) - 1:,} human "
            f"validation rows, and there are {humans:,}."
        )
    return allowed
