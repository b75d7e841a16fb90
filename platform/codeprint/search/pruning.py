"""What makes a training run a trial: its rungs, its warm start and its choice of a stride.

Pruning is asynchronous successive halving (ASHA; Li et al., 2020). A trial applies the rule to
itself and then ends as any run does, which frees its workers at once.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from codeprint.config import Loss, Search, Windows
from codeprint.storage import Location
from codeprint.training.job import Hooks, Job, WarmStart

RUNGS = 3


@dataclass(frozen=True)
class TrialConfig(Hooks):
    search: Search
    strides: tuple[int, ...] = ()  # Those of the space.
    can_be_pruned: bool = True
    # The loss of the first steps, and the folder for their checkpoint, if all trials share them.
    warm: tuple[Loss, Location] | None = None

    def warm_start(self, total_steps: int) -> WarmStart | None:
        steps = int(self.search.warm_share * total_steps)
        return WarmStart(steps, *self.warm) if self.warm and steps else None

    def rungs(self, total_steps: int) -> dict[int, str]:
        """Rungs lie at shares of a trial's own steps, so trials of unequal length still meet."""
        if self.search.reduction == 1:
            return {}
        warm_start = self.warm_start(total_steps)
        shared_steps = warm_start.steps if warm_start else 0
        rungs = {}
        for number in range(1, RUNGS + 1):
            divisor = self.search.reduction**number
            own_steps = (total_steps - shared_steps) // divisor
            if own_steps >= self.search.grace_steps:
                rungs[shared_steps + own_steps] = f"1/{divisor}"
        return rungs

    def should_prune(self, job: Job[Any, Any], rung: str, score: float) -> bool:
        if not self.can_be_pruned:
            return False
        others = [one for key, one in job.board.scores_at(rung).items() if key != job.key]
        return not survives(score, others, self.search.reduction)

    def rows_to_check(self, validation_rows: int) -> int:
        return self.search.check_rows

    def strides_to_score(self, windows: Windows) -> tuple[int, ...]:
        """All strides from the window's size up give the same windows, so one of those will do."""
        strides = self.strides or (windows.stride,)
        longest = min((one for one in strides if one >= windows.size), default=max(strides))
        return tuple(one for one in strides if one <= longest or one == windows.stride)

    def choose_stride(self, scores: Mapping[int, float]) -> int:
        """The longest stride, and so the cheapest, whose score is close to the best."""
        good_enough = max(scores.values()) - self.search.stride_tolerance
        return max(stride for stride, score in scores.items() if score >= good_enough)


def survives(score: float, others: Sequence[float], reduction: int) -> bool:
    """Whether `score` is in the top 1/`reduction` of the trials that have reached this rung."""
    places = math.ceil((len(others) + 1) / reduction)
    return sum(other > score for other in others) < places
