"""Puts measures of any size on one scale."""

import numpy as np

from codeprint.arrays import Arrays, Floats
from codeprint.members.linear import Features


def fit_scales(measures: Features) -> Arrays:
    """A measure that never varies gets an infinite spread, so that it always scales to 0."""
    roots = _signed_roots(measures)
    varies = np.ptp(roots, 0) > 0
    return {"mean": roots.mean(0), "spread": np.where(varies, roots.std(0), np.inf)}


def standardise(scales: Arrays, measures: Features) -> Floats:
    """Standard scores, clipped so that no one measure can decide a row."""
    return ((_signed_roots(measures) - scales["mean"]) / scales["spread"]).clip(-3, 3)


def _signed_roots(measures: Features) -> Floats:
    """Most measures are rates with a long tail, which the root shortens."""
    values = np.array(measures, np.float64)
    return np.sign(values) * np.sqrt(np.abs(values))
