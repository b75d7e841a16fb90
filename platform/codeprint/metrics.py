"""Scores from a confusion matrix, with scikit-learn's conventions.

An undefined ratio is 0, and averages cover the classes that occur in the truth or the predictions.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codeprint.arrays import Floats, Ints

RESAMPLES = 2000


def confusion(truth: Ints, predicted: Ints, classes: int, weights: Floats | None = None) -> Floats:
    """[true class, predicted class]"""
    cells = np.bincount(truth * classes + predicted, weights, classes * classes)
    return cells.reshape(classes, classes).astype(np.float64)


def _by_class(matrix: Floats) -> tuple[dict[str, Floats], Floats, NDArray[np.bool_]]:
    """Each class's scores, its true rows and whether it occurs. Leading axes are kept."""
    right, true, called = matrix.diagonal(0, -2, -1), matrix.sum(-1), matrix.sum(-2)
    totals = {"precision": called, "recall": true, "f1": (true + called) / 2}
    scores = {name: right / np.where(total > 0, total, 1) for name, total in totals.items()}
    return scores, true, true + called > 0


def macro_f1(matrix: Floats) -> Any:
    scores, _, occurs = _by_class(matrix)
    return scores["f1"].sum(-1) / occurs.sum(-1)


def macro_f1_of(truth: Ints, called: Ints) -> float:
    """Macro F1, straight from the classes."""
    return float(macro_f1(confusion(truth, called, max(truth.max(), called.max()) + 1)))


def macro_f1_interval(matrix: Floats) -> tuple[float, float]:
    """The 95% bootstrap interval. Resampling rows is a multinomial draw over the cells."""
    rows = int(matrix.sum())
    draws = np.random.default_rng(0).multinomial(rows, matrix.ravel() / rows, RESAMPLES)
    low, high = np.quantile(
        macro_f1(draws.reshape(-1, *matrix.shape).astype(float)), [0.025, 0.975]
    )
    return float(low), float(high)


def summarise(matrix: Floats, names: Sequence[str]) -> dict[str, Any]:
    scores, true, occurs = _by_class(matrix)
    summary: dict[str, Any] = {}
    for average, weights in (("macro", occurs), ("weighted", true)):
        for name in ("f1", "precision", "recall"):
            summary[f"{average}_{name}"] = float(np.average(scores[name], weights=weights))
    return summary | {
        "accuracy": float(matrix.trace() / matrix.sum()),
        "macro_f1_interval": macro_f1_interval(matrix),
        "rows": int(matrix.sum()),
        "classes": {
            names[i]: {name: float(values[i]) for name, values in scores.items()}
            | {"rows": int(true[i])}
            for i in np.flatnonzero(occurs).tolist()
        },
    }


def headline(summary: dict[str, Any], prefix: str = "") -> dict[str, float]:
    """The single numbers in a summary, as MLflow takes them."""
    return {prefix + key: value for key, value in summary.items() if isinstance(value, float)}
