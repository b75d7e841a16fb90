"""Decides which trial of a member's search runs next, and records how each ends."""

import logging
import time

from codeprint import runtime
from codeprint.config import Recipe
from codeprint.corpus.sources import Corpus
from codeprint.layout import Layout
from codeprint.recipe import override_member, setting_of
from codeprint.search.space import STRIDE, Space
from codeprint.search.study import next_params
from codeprint.search.trials import Trial, discard_beaten, ranked, read_trials
from codeprint.stages.prepare import tokenised
from codeprint.stages.watch import Watch
from codeprint.stages.workers import release
from codeprint.storage import Location
from codeprint.tracking import Run
from codeprint.training.job import WARM, Contest, History, Job

log = logging.getLogger(__name__)
BACKBONE = "encoder.backbone"


class Trials:
    """Hands out unfinished trials first, then Optuna's suggestions, until a budget is spent."""

    def __init__(
        self, name: str, recipe: Recipe, corpus: Corpus, space: Space, folder: Location, run: Run
    ) -> None:
        self.name, self.recipe, self.corpus, self.space = name, recipe, corpus, space
        self.folder, self.parent, self.watch = folder, run, Watch()
        self.member, self.clock = recipe.members[name], folder / "seconds.json"
        self.began = time.monotonic() - (self.clock.read_json() if self.clock.exists() else 0)
        self.unfinished: list[Trial] = []

    def run(self, layout: Layout) -> None:
        with self.watch:
            trials = read_trials(self.folder)
            # If nothing worked, the cause may have been mended since.
            for trial in trials:
                if retry := trial.history.outcome == "failed" and not ranked(trials):
                    History().write(trial.folder)
                if retry or trial.history.outcome == "running":
                    self.unfinished.append(trial)
                else:
                    self._follow(trial)
                    self._report(trial.folder)
            if self.unfinished or self._within_budget(len(trials)):
                runtime.start()
                from codeprint.stages.tuner import run_trials

                log.info("Searching for %s (%s)", self.name, layout)
                run_trials(self, layout)
        (self.folder / WARM).remove()

    def next_job(self) -> Job | None:
        trial = self.unfinished.pop(0) if self.unfinished else self._new_trial()
        if trial is None:
            return None
        self._follow(trial)
        search, member = self.recipe.search, override_member(self.member, trial.params)
        shorter = {"sampling.share": member.sampling.share * search.share}
        if search.epochs and "train.epochs" not in trial.params:
            shorter["train.epochs"] = search.epochs
        settings, data = override_member(member, shorter), tokenised(member, self.corpus)
        # Every stride from the window's size up gives the same windows.
        strides = self.space.strides or (member.windows.stride,)
        longest = min((s for s in strides if s >= member.windows.size), default=max(strides))
        strides = tuple(s for s in strides if s <= longest or s == member.windows.stride)
        # The first trial on a backbone runs to the end. So does trial 0, which shows the gain.
        earlier = [t.params for t in read_trials(self.folder) if t.number < trial.number]
        can_lose = any(params.get(BACKBONE) == trial.params.get(BACKBONE) for params in earlier)
        # Trials can share their first steps only if nothing but the loss tells them apart.
        alike = all(key.startswith("loss.") for key in self.space.drawn)
        contest = Contest(search, strides, can_lose, self.member.loss if alike else None)
        resources = self.recipe.resources
        return Job(self.name, trial.key, trial.folder, settings, data, resources, contest)

    def ended(self, job: Job, failure: str) -> None:
        release(job, failure)
        self.clock.write_json(time.monotonic() - self.began)
        self._report(job.folder)
        discard_beaten(read_trials(self.folder))

    def _new_trial(self) -> Trial | None:
        trials = read_trials(self.folder)
        if not trials:
            own = {key: setting_of(self.member, key) for key in self.space.drawn}
            return Trial.create(self.folder, 0, own)
        if not self._within_budget(len(trials)):
            return None
        params = next_params(self.space, trials, self.recipe.search.seed)
        return None if params is None else Trial.create(self.folder, trials[-1].number + 1, params)

    def _within_budget(self, trials: int) -> bool:
        search, seconds = self.recipe.search, time.monotonic() - self.began
        out_of_time = trials and search.minutes and seconds >= 60 * search.minutes
        return trials < search.trials and not out_of_time

    def _follow(self, trial: Trial) -> None:
        run = Run("trial", trial.name, trial.key, self.parent)
        run.params(trial.params)
        self.watch.follow(trial.folder, f"trial {trial.name}", run)

    def _report(self, folder: Location) -> None:
        run, history = self.watch.finish(folder), History.read(folder)
        if history.outcome == "complete":
            run.params({STRIDE: history.stride})
