"""Runs one job as a Ray Train run. Members and trials share this."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from typing import Any

from codeprint.environment import environment, in_fake_cluster
from codeprint.execution import ray_internals
from codeprint.execution.coordinator import Coordinator
from codeprint.execution.failures import cause_of
from codeprint.execution.layout import Layout
from codeprint.execution.runtime import EVERYWHERE, on_one_machine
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
    from ray.train import ControllerError

    from codeprint.execution.cluster import gpus_up

    launch_errors = ray_internals.LaunchErrors()
    failed_starts = 0
    while True:
        step_before = History.read(job.folder).step
        error = _attempt(job, layout, coordinator)
        if error is None:
            return ""
        if ray_internals.is_startup_timeout(error):
            # The missing nodes may never come, and fewer workers train on the same batches.
            if launch_errors.take_new() and layout.gpu and 0 < gpus_up() < layout.workers:
                layout = replace(layout, workers=gpus_up())
        elif job.resources.retries and History.read(job.folder).step > step_before:
            failed_starts = 0
        elif isinstance(error, ControllerError) and failed_starts < job.resources.retries:
            failed_starts += 1
        else:
            return cause_of(error)


def clean_up(job: MemberJob, coordinator: Coordinator, failure: str) -> None:
    """After a job has ended in any way: record a failure, and free its workers' resources."""
    from ray.util import remove_placement_group

    history = History.read(job.folder)
    if failure and history.outcome != "complete":
        history.outcome, history.reason = "failed", failure
        history.write(job.folder)
    if group := coordinator.placement_group(job.key):
        remove_placement_group(group)
    (job.folder / RAY_FOLDER).remove()


def init_worker(layout: Layout) -> bool:
    """Take the threads that `layout` gives one worker. Returns whether it also has a GPU."""
    import torch

    from codeprint.nn.gpu_check import require_working_gpu

    torch.set_num_threads(layout.threads)
    if _has_cuda(layout):
        require_working_gpu()
    return _has_cuda(layout)


def fit_here(job: MemberJob, coordinator: Coordinator, streams: Streams, *, gpu: bool) -> None:
    job.member.fit([replace(job, board=coordinator)], streams, gpu=gpu)


def _has_cuda(layout: Layout) -> bool:
    return layout.gpu and not in_fake_cluster()


def _attempt(job: MemberJob, layout: Layout, coordinator: Coordinator) -> Exception | None:
    """One Ray Train run, which restarts workers that fail. Returns the error that ended it."""
    from codeprint.execution.rendezvous import OneMachineConfig, across_nodes
    from codeprint.execution.streams import RayStreams

    train: Any = import_module("ray.train")  # Its annotations describe the previous version.
    streams = RayStreams()
    config = {"job": job, "layout": layout, "coordinator": coordinator, "streams": streams}
    nodes = {} if layout.gpu else streams.worker_nodes
    trainer = ray_internals.trainer_without_cleaner()(
        _work,
        train_loop_config=config,
        torch_config=OneMachineConfig() if on_one_machine() else across_nodes(_has_cuda(layout)),
        scaling_config=train.ScalingConfig(
            num_workers=layout.workers,
            use_gpu=layout.gpu,
            resources_per_worker=layout.needs,
            label_selector=nodes or None,
        ),
        run_config=train.RunConfig(
            name=RAY_FOLDER,
            storage_path=job.folder.path,
            storage_filesystem=job.folder.system,
            # By default, workers that can't start are tried for ever. `drive` decides instead.
            failure_config=train.FailureConfig(
                max_failures=job.resources.retries, controller_failure_limit=0
            ),
            worker_runtime_env={"env_vars": EVERYWHERE},
        ),
    )
    try:
        with environment(EVERYWHERE):  # A caller's own Ray doesn't give its processes these.
            trainer.fit()
    except train.TrainingFailedError as error:
        return error
    return None


def _work(config: Mapping[str, Any]) -> None:
    """What each Ray Train worker runs."""
    from ray.util import get_current_placement_group

    from codeprint.execution.rendezvous import process_group, select_gpu

    job, coordinator, group = config["job"], config["coordinator"], get_current_placement_group()
    assert group is not None
    coordinator.note_placement_group(job.key, group)
    coordinator.use_hub_token()
    if _has_cuda(config["layout"]):
        select_gpu()
    gpu = init_worker(config["layout"])
    with process_group(group.id.hex(), gpu=gpu) if on_one_machine() else nullcontext():
        fit_here(job, coordinator, config["streams"], gpu=gpu)
