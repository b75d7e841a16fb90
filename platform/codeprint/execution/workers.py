"""Runs one job as a Ray Train run. Members and trials share this."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from codeprint.environment import in_fake_cluster
from codeprint.errors import RunError
from codeprint.execution import ray_internals
from codeprint.execution.coordinator import Coordinator
from codeprint.execution.failures import cause_of
from codeprint.execution.layout import Layout
from codeprint.execution.runtime import on_one_machine
from codeprint.members.interface import Member, Streams
from codeprint.training.history import History
from codeprint.training.job import Job

MemberJob = Job[Member, Any]
RAY_FOLDER = "ray"  # In a job's folder, for Ray Train's own files.


def drive(job: MemberJob, layout: Layout, coordinator: Coordinator) -> str:
    """Returns why the workers failed, or "" if they ended by themselves.

    A run that has got further gets its retries again. Otherwise spot workers would end every long
    one.
    """
    while True:
        step_before = History.read(job.folder).step
        failure = _attempt(job, layout, coordinator)
        if not (failure and job.resources.retries):
            return failure
        if History.read(job.folder).step <= step_before:
            return failure


def clean_up(job: MemberJob, coordinator: Coordinator, failure: str) -> None:
    """After a job has ended in any way: free its workers' resources, and record a failure."""
    from ray.util import remove_placement_group

    if group := coordinator.placement_group(job.key):
        remove_placement_group(group)
    (job.folder / RAY_FOLDER).remove()
    history = History.read(job.folder)
    if failure and history.outcome != "complete":
        history.outcome, history.reason = "failed", failure
        history.write(job.folder)


def init_worker(layout: Layout) -> bool:
    """Take the threads that `layout` gives one worker. Returns whether it also has a GPU."""
    import torch

    torch.set_num_threads(layout.threads)
    if _has_cuda(layout) and not torch.cuda.is_available():
        raise RunError(
            f"This worker has a GPU that torch {torch.__version__} can't use. Check the node's "
            "driver, or set resources.gpus=0."
        )
    return _has_cuda(layout)


def fit_here(job: MemberJob, coordinator: Coordinator, streams: Streams, *, gpu: bool) -> None:
    job.member.fit([replace(job, board=coordinator)], streams, gpu=gpu)


def _has_cuda(layout: Layout) -> bool:
    return layout.gpu and not in_fake_cluster()


def _attempt(job: MemberJob, layout: Layout, coordinator: Coordinator) -> str:
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchConfig

    from codeprint.execution.rendezvous import OneMachineConfig
    from codeprint.execution.streams import RayStreams

    across_nodes = TorchConfig(backend="nccl" if _has_cuda(layout) else "gloo")
    config = {"job": job, "layout": layout, "coordinator": coordinator, "streams": RayStreams()}
    trainer = ray_internals.trainer_without_cleaner()(
        _work,
        train_loop_config=config,
        torch_config=OneMachineConfig() if on_one_machine() else across_nodes,
        scaling_config=ScalingConfig(
            num_workers=layout.workers, use_gpu=layout.gpu, resources_per_worker=layout.needs
        ),
        run_config=RunConfig(
            name=RAY_FOLDER,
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


def _work(config: Mapping[str, Any]) -> None:
    """What each Ray Train worker runs."""
    from ray.util import get_current_placement_group

    from codeprint.execution.rendezvous import process_group

    job, coordinator, group = config["job"], config["coordinator"], get_current_placement_group()
    assert group is not None
    coordinator.note_placement_group(job.key, group)
    coordinator.use_hub_token()
    gpu = init_worker(config["layout"])
    with process_group(group.id.hex(), gpu=gpu) if on_one_machine() else nullcontext():
        fit_here(job, coordinator, config["streams"], gpu=gpu)
