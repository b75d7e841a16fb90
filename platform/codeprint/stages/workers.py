"""Runs one job as a Ray Train run. Members and trials share it."""

import re
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from codeprint.environment import in_fake_cluster
from codeprint.errors import RunError
from codeprint.layout import Layout
from codeprint.runtime import on_one_machine, this_node
from codeprint.training.job import History, Job

SCRATCH, GROUP = "ray", "placement-group"


def launch(job: Job, layout: Layout) -> Any:
    """A reference to the result of `run_job`, which runs beside the driver."""
    import ray

    task = ray.remote(num_cpus=0, max_retries=0, label_selector=this_node())(run_job)
    return task.remote(job, layout)


def run_job(job: Job, layout: Layout) -> str:
    """Returns why the workers failed, or "" if they ended by themselves.

    A run that has got further gets its retries again, or spot workers would end every long one.
    """
    reached = History.read(job.folder).step
    while (failure := _attempt(job, layout)) and job.resources.retries:
        before, reached = reached, History.read(job.folder).step
        if reached <= before:
            break
    return failure


def take_seat(layout: Layout) -> bool:
    """Use what `layout` gives one worker. Returns whether that is a working GPU."""
    import torch

    torch.set_num_threads(layout.threads)
    if _has_cuda(layout) and not torch.cuda.is_available():
        raise RunError(
            f"This worker has a GPU that torch {torch.__version__} can't use. Check the node's "
            "driver, or set resources.gpus=0."
        )
    return _has_cuda(layout)


def work(job: Job, *, gpu: bool) -> None:
    from codeprint.stages.streams import step_stream
    from codeprint.training.loop import fit

    fit(job, step_stream, gpu=gpu)


def _has_cuda(layout: Layout) -> bool:
    return layout.gpu and not in_fake_cluster()


def _attempt(job: Job, layout: Layout) -> str:
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchConfig, TorchTrainer

    from codeprint.stages.rendezvous import OneMachine

    class Trainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            # The cleaner is one more process a run, and needs a dashboard. `release` does its job.
            callbacks = super()._create_default_callbacks()  # type: ignore[misc]
            return [c for c in callbacks if type(c).__name__ != "PlacementGroupCleanerCallback"]

    backend = TorchConfig(backend="nccl" if _has_cuda(layout) else "gloo")
    trainer = Trainer(
        _work,
        train_loop_config={"job": job, "layout": layout},
        torch_config=OneMachine() if on_one_machine() else backend,  # type: ignore[arg-type]
        scaling_config=ScalingConfig(
            num_workers=layout.workers, use_gpu=layout.gpu, resources_per_worker=layout.needs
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
    """The worker's own error, without Ray's wrapping."""
    texts = list(map(str, getattr(error, "worker_failures", {}).values())) or [str(error)]
    # When one worker stops, the others fail for want of it.
    lines = min(texts, key=lambda text: "codeprint.errors." not in text).strip().splitlines()
    telling = [line for line in lines if "Error" in line.partition(":")[0] or "memory" in line]
    last = (telling or lines or [repr(error)])[-1]
    return re.sub(r"^codeprint\.errors\.\w+: ", "", last.strip())[:500]


def _work(config: Mapping[str, Any]) -> None:
    from ray.train import get_context
    from ray.util import get_current_placement_group

    from codeprint.cluster import take_hub_token
    from codeprint.stages.rendezvous import process_group

    job, layout, group = config["job"], config["layout"], get_current_placement_group()
    assert group is not None
    if get_context().get_world_rank() == 0:
        (job.folder / SCRATCH / GROUP).write_text(group.id.hex())
    take_hub_token()
    gpu = take_seat(layout)
    with process_group(group.id.hex(), gpu=gpu) if on_one_machine() else nullcontext():
        work(job, gpu=gpu)
