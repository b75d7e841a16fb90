"""The learned vote: from the members' logits and a row's rarity to probabilities and a class.

On familiar code it is a weighted sum of all the members. Most members take anything unfamiliar for
machine code, so there a guard, which hears only those that transfer, decides whether the row
belongs to one class, the pivot. That is the human class if there is one, and else the commonest.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_softmax, logsumexp, softmax

from codeprint.corpus.sampling import Ints
from codeprint.errors import UserError
from codeprint.model.store import Logits

Floats = NDArray[np.float64]
GUARD_RAMP = (0.95, 0.99)  # The unfamiliarity at which the guard starts to count, and counts fully.


@dataclass(frozen=True)
class Verdicts:
    classes: Ints
    probabilities: Floats
    unfamiliarity: Floats | None = None


@dataclass(frozen=True)
class Combiner:
    weights: dict[str, float]
    bias: list[float]
    boosts: list[float]  # Added to log probabilities before the largest is taken, for macro F1.
    pivot: int
    pivot_is_human: bool
    guard_weights: dict[str, float]  # Empty if no member transfers.
    guard_bias: float
    rarities: list[float]  # Evenly spaced quantiles of the validation rows'.
    human_odds: list[float]  # Sorted log odds against each human validation row, out of fold.

    def stacked(self, logits: Mapping[str, Logits]) -> Floats:
        weighted = [weight * logits[name] for name, weight in self.weights.items()]
        return log_softmax(np.sum(weighted, 0) + np.array(self.bias), 1)

    def decide(
        self, logits: Mapping[str, Logits], rarity: Floats, false_accusations: float | None = None
    ) -> Verdicts:
        unfamiliarity = np.searchsorted(self.rarities, rarity) / len(self.rarities)
        stacked = self.stacked(logits)
        others = np.where(np.arange(len(self.bias)) == self.pivot, -np.inf, stacked)
        odds = logsumexp(others, 1) - stacked[:, self.pivot]  # Log odds against the pivot.
        # The odds past which the likeliest other class wins, once both are boosted.
        shares = log_softmax(others, 1) + self.boosts
        threshold = self.boosts[self.pivot] - shares.max(1)
        if self.guard_weights:
            trust = np.interp(unfamiliarity, GUARD_RAMP, (0, 1))
            heard = sum(w * logits[name][:, self.pivot] for name, w in self.guard_weights.items())
            guarded = (1 - trust) * odds + trust * (self.guard_bias - heard)
            # The guard can clear a person, and never accuses one.
            odds = np.minimum(odds, guarded) if self.pivot_is_human else guarded
            threshold *= 1 - trust
        probabilities = softmax(others, 1) * expit(odds)[:, None]
        probabilities[:, self.pivot] = expit(-odds)
        if false_accusations is not None:
            threshold = self.threshold(false_accusations)
        classes = np.where(odds > threshold, shares.argmax(1), self.pivot)
        return Verdicts(classes, probabilities, unfamiliarity)

    def threshold(self, false_accusations: float) -> float:
        """The split conformal bound: a new human row like validation's passes it with at most this
        probability."""
        humans = len(self.human_odds) if self.pivot_is_human else None
        return self.human_odds[-accusations_allowed(false_accusations, humans)]


def accusations_allowed(rate: float, humans: int | None) -> int:
    """Among this many human validation rows and one more. None means that no class is human."""
    if humans is None:
        raise UserError(
            "ensemble.false_accusations needs a human class. Name it with ensemble.human=LABEL "
            "when the model is made."
        )
    if not (allowed := int(rate * (humans + 1))):
        raise UserError(
            f"ensemble.false_accusations={rate} needs at least {math.ceil(1 / rate) - 1:,} human "
            f"validation rows, and there are {humans:,}."
        )
    return allowed
