"""Decides which trial of a member's search runs next, and keeps track of how each has ended."""

import time
from dataclasses import replace

from codeprint.config import Search
from codeprint.members.interface import Member
from codeprint.recipes.overrides import override, setting_of
from codeprint.search.pruning import TrialConfig
from codeprint.search.space import Space
from codeprint.search.study import next_params
from codeprint.search.trials import Trial, discard_beaten, ranked, read_trials
from codeprint.storage import Location
from codeprint.training.history import History

WARM_START, CLOCK = "warm", "seconds.json"  # In the search's folder, beside its trials.


class Scheduler:
    """Hands out unfinished trials first, then Optuna's suggestions, until a budget is spent."""

    def __init__(self, member: Member, search: Search, space: Space, folder: Location) -> None:
        self.member, self.search, self.space, self.folder = member, search, space, folder
        seconds_so_far = (folder / CLOCK).read_json() if (folder / CLOCK).exists() else 0
        self.began = time.monotonic() - seconds_so_far
        self.trials = read_trials(folder)
        if not ranked(self.trials):  # Nothing has worked, and the cause may have been mended since.
            self.trials = [_reset_if_failed(trial) for trial in self.trials]
        self.unfinished = [trial for trial in self.trials if trial.history.outcome == "running"]

    def has_work(self) -> bool:
        return bool(self.unfinished) or self._within_budget()

    def next_trial(self) -> Trial | None:
        if self.unfinished:
            return self.unfinished.pop(0)
        if not self._within_budget():
            return None
        if self.trials:
            params = next_params(self.space, self.trials, self.search.seed)
        else:  # The first trial has the recipe's own settings.
            params = {key: setting_of(self.member, key) for key in self.space.drawn}
        if params is None:
            return None
        number = self.trials[-1].number + 1 if self.trials else 0
        self.trials.append(Trial.create(self.folder, number, params))
        return self.trials[-1]

    def member_for(self, trial: Trial) -> Member:
        epochs = None if "train.epochs" in trial.params else self.search.epochs
        return override(self.member, trial.params).shortened(self.search.share, epochs)

    def config_for(self, trial: Trial) -> TrialConfig:
        # The first trial on each backbone runs to the end. That includes trial 0, the reference.
        earlier = [other for other in self.trials if other.number < trial.number]
        can_be_pruned = any(other.backbone == trial.backbone for other in earlier)
        warm = None
        if all(key.startswith("loss.") for key in self.space.drawn):
            # Only the loss tells the trials apart, so they can share their first steps.
            warm = setting_of(self.member, "loss"), self.folder / WARM_START
        return TrialConfig(self.search, self.space.strides, can_be_pruned, warm)

    def record_end(self, key: str, history: History) -> None:
        self.trials = [
            replace(trial, history=history) if trial.key == key else trial for trial in self.trials
        ]
        (self.folder / CLOCK).write_json(time.monotonic() - self.began)
        discard_beaten(self.trials)

    def clean_up(self) -> None:
        """For when no trial is running."""
        (self.folder / WARM_START).remove()

    def _within_budget(self) -> bool:
        if not self.trials:
            return True
        minutes = (time.monotonic() - self.began) / 60
        out_of_time = self.search.minutes is not None and minutes >= self.search.minutes
        return len(self.trials) < self.search.trials and not out_of_time


def _reset_if_failed(trial: Trial) -> Trial:
    if trial.history.outcome != "failed":
        return trial
    History().write(trial.folder)
    return replace(trial, history=History())
