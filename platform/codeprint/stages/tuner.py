"""Runs trials on Ray Tune. Each trial drives a Ray Train run."""

import io
import tempfile
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.tune.search import Searcher

from codeprint.layout import Layout
from codeprint.runtime import this_node
from codeprint.stages.workers import SCRATCH, run_job
from codeprint.training.job import Job

if TYPE_CHECKING:
    from codeprint.stages.trials import Trials

DRIVER_BYTES = 16 << 20  # A trial must reserve something, and its CPUs belong to its workers.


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
        died = "The trial's driver died. See Ray's logs."
        self.trials.ended(self.running.pop(trial_id), died if error else result["failure"])

    def save(self, checkpoint_path: str) -> None:
        """Tune's snapshots are never restored: the trials' folders hold the whole state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run_trials(trials: "Trials", layout: Layout) -> None:
    # The trials' drivers stay on this node, so Tune's own files need no shared storage.
    session = ray.get_runtime_context().worker.node.get_session_dir_path()
    seat = tune.PlacementGroupFactory(
        [{"memory": DRIVER_BYTES}], bundle_label_selector=[this_node()]
    )
    # Tune prints a banner even when it is not verbose.
    with tempfile.TemporaryDirectory(dir=session) as scratch, redirect_stdout(io.StringIO()):
        tune.Tuner(
            tune.with_resources(_trial, seat),
            tune_config=tune.TuneConfig(
                search_alg=Source(trials, layout),
                num_samples=-1,
                max_concurrent_trials=layout.parallel,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(name=SCRATCH, storage_path=scratch, verbose=0),
        ).fit()


def _trial(config: dict[str, Any]) -> dict[str, Any]:
    return {"ended": 1, "failure": run_job(config["job"], config["layout"])}
