"""Scores of predicted classes, with scikit-learn's conventions.

An undefined ratio is 0, and averages cover the classes that occur in the truth or the predictions.
Memory grows with the rows and with the classes, never with the square of the classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from codeprint.arrays import Floats, Ints

RESAMPLES = 2000


@dataclass(frozen=True)
class Confusion:
    """The cells of a confusion matrix that have any rows."""

    true: Ints
    predicted: Ints
    rows: Floats  # Or their total weight.
    classes: int

    def dense(self) -> Floats:
        """[true class, predicted class]"""
        matrix = np.zeros((self.classes, self.classes))
        matrix[self.true, self.predicted] = self.rows
        return matrix

    def totals(self) -> tuple[Floats, Floats, Floats]:
        """By class: the rows that are right, that are truly of it, and that are predicted as it."""
        right = np.bincount(self.true, self.rows * (self.true == self.predicted), self.classes)
        true = np.bincount(self.true, self.rows, self.classes)
        predicted = np.bincount(self.predicted, self.rows, self.classes)
        return right, true, predicted  # type: ignore[return-value]


def confusion(
    truth: Ints, predicted: Ints, classes: int, weights: Floats | None = None
) -> Confusion:
    cells, cell_of_row = np.unique(truth * classes + predicted, return_inverse=True)
    rows = np.bincount(cell_of_row, weights).astype(np.float64)
    return Confusion(cells // classes, cells % classes, rows, classes)


def macro_f1(matrix: Confusion) -> float:
    return macro_f1_from_totals(*matrix.totals())


def macro_f1_from_totals(right: Floats, true: Floats, predicted: Floats) -> float:
    occurs = true + predicted > 0
    return float(_ratio(right, (true + predicted) / 2).sum() / occurs.sum())


def macro_f1_of(truth: Ints, predicted: Ints, weights: Floats | None = None) -> float:
    """Macro F1, straight from each row's classes."""
    classes = int(max(truth.max(), predicted.max())) + 1
    return macro_f1(confusion(truth, predicted, classes, weights))


def macro_f1_interval(matrix: Confusion) -> tuple[float, float]:
    """The 95% bootstrap interval. Resampling rows is a multinomial draw over the cells."""
    rows = int(matrix.rows.sum())
    rng, shares = np.random.default_rng(0), matrix.rows / rows
    scores = [
        macro_f1(replace(matrix, rows=rng.multinomial(rows, shares).astype(np.float64)))
        for _ in range(RESAMPLES)
    ]
    low, high = np.quantile(scores, [0.025, 0.975])
    return float(low), float(high)


def summarise(matrix: Confusion, names: Sequence[str]) -> dict[str, Any]:
    """The fields of `evaluate --json`."""
    right, true, predicted = matrix.totals()
    occurs = true + predicted > 0
    scores = {
        "precision": _ratio(right, predicted),
        "recall": _ratio(right, true),
        "f1": _ratio(right, (true + predicted) / 2),
    }
    summary: dict[str, Any] = {}
    for average, weights in (("macro", occurs), ("weighted", true)):
        for name in ("f1", "precision", "recall"):
            summary[f"{average}_{name}"] = float(np.average(scores[name], weights=weights))
    by_class = {}
    for index in np.flatnonzero(occurs).tolist():
        own = {name: float(values[index]) for name, values in scores.items()}
        by_class[names[index]] = own | {"rows": int(true[index])}
    return summary | {
        "accuracy": float(right.sum() / true.sum()),
        "macro_f1_interval": macro_f1_interval(matrix),
        "rows": int(true.sum()),
        "classes": by_class,
    }


def headline(summary: dict[str, Any], prefix: str = "") -> dict[str, float]:
    """The single scores in a summary, as MLflow takes them."""
    return {prefix + key: value for key, value in summary.items() if isinstance(value, float)}


def _ratio(part: Floats, whole: Floats) -> Floats:
    return part / np.where(whole > 0, whole, 1)
