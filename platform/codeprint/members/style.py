"""Kernel ridge regression on measures of style, in Nyström's approximation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codeprint.arrays import Arrays, Floats, Ints
from codeprint.config import added_setting
from codeprint.corpus.sampling import balanced_sample
from codeprint.corpus.text.parsing import ParsedCode
from codeprint.members.linear import Features, LinearMember
from codeprint.members.measures import fit_scales, standardise, style_measures

JITTER = 1e-4  # Keeps the system solvable when two landmarks are equal.


@dataclass(frozen=True)
class Style(LinearMember):
    kind = "style"

    penalty: float = added_setting(0.3, gt=0)
    landmarks: int = added_setting(1500, ge=1, le=10_000)

    def extract(self, code: ParsedCode) -> NDArray[np.float32]:
        return style_measures(code)

    def fit_basis(self, features: Features, classes: Ints) -> Arrays:
        """The landmarks: rows of every class, with which the kernel compares a row.

        In that comparison, a measure counts by how far apart its class means lie.
        """
        scales = fit_scales(features)
        rows = standardise(scales, features)
        groups = [rows[classes == label] for label in np.unique(classes)]
        between_classes = sum(len(group) * (group.mean(0) - rows.mean(0)) ** 2 for group in groups)
        separation = np.sqrt(between_classes) + 1e-9
        relevance = separation / separation.mean()
        chosen, _ = balanced_sample(classes, self.landmarks)
        return scales | {"relevance": relevance, "landmarks": rows[chosen] * relevance}

    def design_matrix(self, basis: Arrays, features: Features) -> Floats:
        rows = standardise(basis, features) * basis["relevance"]
        return _laplacian_kernel(rows, basis["landmarks"])

    def solve(
        self, basis: Arrays, matrix: Floats, targets: Floats, features: Features
    ) -> NDArray[Any]:
        landmarks = basis["landmarks"]
        penalty = self.penalty * _laplacian_kernel(landmarks, landmarks)
        penalty += JITTER * np.eye(len(landmarks))
        return np.linalg.solve(matrix.T @ matrix + penalty, matrix.T @ targets)


def _laplacian_kernel(rows: Floats, landmarks: Floats) -> Floats:
    from scipy.spatial.distance import cdist

    return np.exp(-cdist(rows, landmarks, "cityblock") / rows.shape[1])
