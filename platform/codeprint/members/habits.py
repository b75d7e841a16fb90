"""One weight for each habit of layout. It is weak, but holds up on unfamiliar code."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from codeprint.arrays import Arrays, Floats, Ints
from codeprint.corpus.text.parsing import ParsedCode
from codeprint.members.linear import Features, LinearMember
from codeprint.members.measures import USES_BRACES, fit_scales, habit_measures, standardise

WEIGHT_SCALE = 0.2  # For the member alone. The learned vote finds its own scale.


@dataclass(frozen=True)
class Habits(LinearMember):
    kind = "habits"
    transfers = True

    def extract(self, code: ParsedCode) -> NDArray[np.float32]:
        return habit_measures(code)

    def fit_basis(self, features: Features, classes: Ints) -> Arrays:
        return fit_scales(features)

    def design_matrix(self, basis: Arrays, features: Features) -> Floats:
        return standardise(basis, features)

    def solve(self, basis: Arrays, matrix: Floats, targets: Floats, features: Features) -> Floats:
        """Weigh each habit alone, by its covariance with the classes within a family of languages.

        The direction of a habit carries over to other corpora, while the way in which habits offset
        one another does not. Languages with and without braces count equally unless one family is
        tiny, so that a quirk in how one was collected tends to cancel.
        """
        braces = np.array([row[USES_BRACES] > 0 for row in features])
        centred = np.zeros_like(targets)
        for family in (braces, ~braces):
            if family.any():
                rows = max(family.sum(), len(features) / 10)
                centred[family] = (targets[family] - targets[family].mean(0)) / rows
        return WEIGHT_SCALE * matrix.T @ centred
