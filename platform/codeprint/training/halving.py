"""Asynchronous successive halving (ASHA; Li et al., 2020) and the choice of a stride.

A trial applies the rule to itself, reading its rivals' histories. It then ends as any run does,
freeing its workers at once, and a resumed search finds every rung as it was.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from codeprint.config import Search

RUNGS = 3


def rungs(total_steps: int, search: Search, shared_steps: int = 0) -> dict[int, str]:
    """Step to rung name. Rungs are shares of a trial's own steps, so unequal runs still meet."""
    if search.reduction == 1:
        return {}
    parts = [search.reduction**k for k in range(1, RUNGS + 1)]
    own = {n: (total_steps - shared_steps) // n for n in parts}
    return {shared_steps + at: f"1/{n}" for n, at in own.items() if at >= search.grace_steps}


def survives(score: float, rivals: Sequence[float], reduction: int) -> bool:
    """Whether `score` is in the top 1/`reduction` of the trials that have reached this rung."""
    places = int(np.ceil((len(rivals) + 1) / reduction))
    return sum(rival > score for rival in rivals) < places


def best_stride(scores: Mapping[int, float], tolerance: float) -> int:
    """The longest stride, so the cheapest, that scores within `tolerance` of the best."""
    return max(s for s, score in scores.items() if score >= max(scores.values()) - tolerance)
