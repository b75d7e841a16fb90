"""Runs trials on Ray Tune. A trial drives a Ray Train run, unless it can be its own worker."""

import gc
import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.tune.search import Searcher

from codeprint.layout import Layout
from codeprint.runtime import is_embedded, this_node
from codeprint.stages.workers import SCRATCH, cause_of, run_job, take_seat, work
from codeprint.training.job import Job

if TYPE_CHECKING:
    from codeprint.stages.trials import Trials

# A trial must reserve something, and its CPUs belong to its workers.
DRIVER_NEEDS: dict[str, float] = {"memory": 16 << 20}


class Source(Searcher):
    """Lets Tune draw on `Trials`."""

    def __init__(self, trials: "Trials", layout: Layout) -> None:
        super().__init__("ended", "max")
        self.trials, self.layout = trials, layout
        self.running: dict[str, Job] = {}

    def suggest(self, trial_id: str) -> Any:
        if (job := self.trials.next_job()) is None:
            return Searcher.FINISHED
        self.running[trial_id] = job
        return {"job": job, "layout": self.layout}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if not error:
            self.trials.ended(self.running.pop(trial_id), result["failure"])

    def save(self, checkpoint_path: str) -> None:
        """Tune's snapshots are never restored: the trials' folders hold the whole state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class Errors(tune.Callback):
    """A searcher hears that a trial failed, and only a callback hears why."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        error = RuntimeError(Path(trial.error_file).read_text())
        self.source.trials.ended(self.source.running.pop(trial.trial_id), cause_of(error))


def run_trials(trials: "Trials", layout: Layout) -> None:
    # Tune reuses its processes, where Ray Train starts new ones that must import torch again.
    own_worker = layout.workers == 1 and is_embedded()
    trial, needs = (_work_alone, layout.needs) if own_worker else (_drive, DRIVER_NEEDS)
    # Tune's processes stay on this node, so its own files need no shared storage.
    seat = tune.PlacementGroupFactory([needs], bundle_label_selector=[this_node()])
    session = ray.get_runtime_context().worker.node.get_session_dir_path()
    source = Source(trials, layout)
    failures = tune.FailureConfig(trials.recipe.resources.retries if own_worker else 0)
    # Tune prints a banner even when it is not verbose.
    with tempfile.TemporaryDirectory(dir=session) as scratch, redirect_stdout(io.StringIO()):
        tune.Tuner(
            tune.with_resources(trial, seat),
            tune_config=tune.TuneConfig(
                search_alg=source,
                num_samples=-1,
                max_concurrent_trials=layout.parallel,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=SCRATCH,
                storage_path=scratch,
                failure_config=failures,
                callbacks=[Errors(source)],
                verbose=0,
            ),
        ).fit()


def _drive(config: dict[str, Any]) -> dict[str, Any]:
    return {"ended": 1, "failure": run_job(config["job"], config["layout"])}


def _work_alone(config: dict[str, Any]) -> dict[str, Any]:
    gc.collect()  # The last trial's model.
    work(config["job"], gpu=take_seat(config["layout"]))
    return {"ended": 1, "failure": ""}
