"""Whether the probabilities mean what they say, and what each false-accusation rate costs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from codeprint.arrays import Floats, Ints
from codeprint.ensembles.combiner import Combiner
from codeprint.ensembles.voting import Decisions

BINS = 10
RATES = (0.1, 0.05, 0.01, 0.001)


@dataclass(frozen=True)
class Reliability:
    """Rows in ten bins, by their predicted class's probability. Empty bins are left out."""

    rows: Ints
    confidence: Floats
    accuracy: Floats

    @classmethod
    def of(cls, confidence: Floats, right: NDArray[np.bool_]) -> "Reliability":
        _, bins = np.unique((confidence * BINS).astype(int).clip(0, BINS - 1), return_inverse=True)
        rows = np.bincount(bins)
        return cls(rows, np.bincount(bins, confidence) / rows, np.bincount(bins, right) / rows)

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(abs(self.confidence - self.accuracy), weights=self.rows))


@dataclass(frozen=True)
class OperatingPoint:
    rate: float  # As chosen on validation.
    accused: float  # The share of human rows that are called anything else.
    caught: float  # The share of the other rows that are not called human.


def operating_points(combiner: Combiner, truth: Ints, decisions: Decisions) -> list[OperatingPoint]:
    """At each usual rate that validation had enough human rows for."""
    humans = truth == combiner.reference_class
    if humans.all() or not humans.any():
        return []
    odds = -logit(decisions.probabilities[:, combiner.reference_class])
    points = []
    for rate in RATES:
        if rate * (len(combiner.human_odds) + 1) >= 1:
            flagged = odds > combiner.threshold(rate)
            points.append(OperatingPoint(rate, flagged[humans].mean(), flagged[~humans].mean()))
    return points
