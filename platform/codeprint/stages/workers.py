"""Runs one job as a Ray Train run. Members and trials both come through here."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from codeprint.layout import Layout
from codeprint.runtime import in_private_ray
from codeprint.training.job import History, Job

SCRATCH, GROUP = "ray", "placement-group"


def run_job(job: Job, layout: Layout) -> str:
    """Returns why the workers failed, or "" if they ended by themselves."""
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer

    from codeprint.stages.rendezvous import OneMachine

    class Trainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            # The cleaner is one more process a run, and needs a dashboard. `release` does its job.
            callbacks = super()._create_default_callbacks()  # type: ignore[misc]
            return [c for c in callbacks if type(c).__name__ != "PlacementGroupCleanerCallback"]

    needs = {"CPU": layout.cpus} | ({"GPU": 1} if layout.gpu else {})
    trainer = Trainer(
        _work,
        train_loop_config={"job": job, "layout": layout},
        torch_config=OneMachine() if in_private_ray() else None,  # type: ignore[arg-type]
        scaling_config=ScalingConfig(
            num_workers=layout.workers, use_gpu=layout.gpu, resources_per_worker=needs
        ),
        run_config=RunConfig(
            name=SCRATCH,
            storage_path=job.folder.path,
            storage_filesystem=job.folder.system,
            failure_config=FailureConfig(max_failures=job.resources.retries),
        ),
    )
    try:
        trainer.fit()
    except TrainingFailedError as error:
        return cause_of(error)
    return ""


def release(job: Job, failure: str) -> None:
    """After `run_job`, however it ended: free the workers' resources, and record a failure."""
    from ray import PlacementGroupID
    from ray.util.placement_group import PlacementGroup, remove_placement_group

    note = job.folder / SCRATCH / GROUP
    if note.exists():
        remove_placement_group(PlacementGroup(PlacementGroupID.from_hex(note.read_text())))
    (job.folder / SCRATCH).remove()
    history = History.read(job.folder)
    if failure and history.outcome != "complete":
        history.outcome, history.reason = "failed", failure
        history.write(job.folder)


def cause_of(error: BaseException) -> str:
    """The first worker's own error, without Ray's wrapping."""
    failures = getattr(error, "worker_failures", None)
    lines = str(next(iter(failures.values())) if failures else error).strip().splitlines()
    telling = [line for line in lines if "Error" in line.partition(":")[0] or "memory" in line]
    return (telling or lines or [repr(error)])[-1].strip()[:500]


def _work(config: Mapping[str, Any]) -> None:
    import torch
    from ray.util import get_current_placement_group

    from codeprint.stages.rendezvous import process_group
    from codeprint.stages.streams import step_stream
    from codeprint.training.loop import fit

    job, layout, group = config["job"], config["layout"], get_current_placement_group()
    assert group is not None
    (job.folder / SCRATCH / GROUP).write_text(group.id.hex())
    torch.set_num_threads(layout.threads)
    with process_group(group.id.hex(), gpu=layout.gpu) if in_private_ray() else nullcontext():
        fit(job, step_stream, gpu=layout.gpu)
