"""Runs a search's jobs on Ray Tune.

A trial drives a Ray Train run, unless one local worker or none is enough. Then it trains in Tune's
own process, which is reused and so imports torch only once.
"""

import gc
import io
import re
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from codeprint.execution import workers
from codeprint.execution.coordinator import Coordinator
from codeprint.execution.failures import cause_in, failing_as
from codeprint.execution.layout import Layout
from codeprint.execution.runtime import is_private, require_alive, this_node
from codeprint.execution.streams import RayStreams
from codeprint.execution.workers import MemberJob
from codeprint.members.interface import Member

# Tune makes a trial reserve something, even when other processes need all the CPUs.
NO_CPU: dict[str, float] = {"memory": 16 << 20}


def run_trials(
    member: Member,
    next_job: Callable[[], MemberJob | None],
    on_end: Callable[[str], None],
    layout: Layout,
    coordinator: Coordinator,
    retries: int,
) -> None:
    """Run jobs until `next_job` has no more. `on_end` gets the key of each as it ends."""
    if not member.uses_gpu:  # Ray Data's tasks need the CPUs.
        trainable, needs = _fit_light, NO_CPU
    elif layout.workers == 1 and is_private():
        trainable, needs = _fit_as_worker, layout.needs
    else:
        trainable, needs, retries = _drive, NO_CPU, 0  # Ray Train does the retrying.
    # Tune's processes stay on this node, so its own files need no shared storage.
    placement = tune.PlacementGroupFactory([needs], bundle_label_selector=[this_node()])
    searcher = JobSearcher(next_job, on_end, layout, coordinator)
    with (
        failing_as("Searching"),
        tempfile.TemporaryDirectory(dir=ray.get_runtime_context().get_temp_dir()) as scratch,
        redirect_stdout(io.StringIO()),  # Tune prints a banner even when it is not verbose.
    ):
        tune.Tuner(
            tune.with_resources(trainable, placement),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                max_concurrent_trials=layout.parallel,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=scratch,
                failure_config=tune.FailureConfig(retries),
                callbacks=[ErrorCallback(searcher)],
                verbose=0,
            ),
        ).fit()


class JobSearcher(Searcher):
    """Gives Tune each job as a trial's config."""

    def __init__(
        self,
        next_job: Callable[[], MemberJob | None],
        on_end: Callable[[str], None],
        layout: Layout,
        coordinator: Coordinator,
    ) -> None:
        super().__init__("ended", "max")  # Tune requires a metric, though nothing here reads it.
        self.next_job, self.on_end = next_job, on_end
        self.layout, self.coordinator = layout, coordinator
        self.running: dict[str, MemberJob] = {}

    def suggest(self, trial_id: str) -> Any:
        job = self.next_job()
        if job is None:
            return Searcher.FINISHED
        self.running[trial_id] = job
        return {"job": job, "layout": self.layout, "coordinator": self.coordinator}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if not error:
            self.end(trial_id, result["failure"])

    def end(self, trial_id: str, failure: str) -> None:
        job = self.running.pop(trial_id)
        workers.clean_up(job, self.coordinator, failure)
        self.on_end(job.key)

    def save(self, checkpoint_path: str) -> None:
        """Tune's snapshots are never restored: the trials' folders hold the whole state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class ErrorCallback(tune.Callback):
    """Passes on why a trial failed, which a searcher isn't told, and notices if Ray dies."""

    def __init__(self, searcher: JobSearcher) -> None:
        self.searcher = searcher

    def on_step_begin(self, iteration: int, trials: Any, **_: Any) -> None:
        require_alive()

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        attempts = re.split(r"(?m)^Failure # .*\n", Path(trial.error_file).read_text())
        self.searcher.end(trial.trial_id, cause_in(attempts[-1]).message)


def _drive(config: dict[str, Any]) -> dict[str, Any]:
    failure = workers.drive(config["job"], config["layout"], config["coordinator"])
    return {"ended": 1, "failure": failure}


def _fit_as_worker(config: dict[str, Any]) -> dict[str, Any]:
    return _fit(config, gpu=workers.init_worker(config["layout"]))


def _fit_light(config: dict[str, Any]) -> dict[str, Any]:
    return _fit(config, gpu=False)


def _fit(config: dict[str, Any], *, gpu: bool) -> dict[str, Any]:
    gc.collect()  # Frees the model of this process's last trial.
    workers.fit_here(config["job"], config["coordinator"], RayStreams(), gpu=gpu)
    return {"ended": 1, "failure": ""}
