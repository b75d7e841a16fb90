"""Runs one job as a Ray Train run. Members and trials both come through here."""

from collections.abc import Mapping
from typing import Any

from codeprint.layout import Layout
from codeprint.training.job import History, Job

SCRATCH = "ray"


def run_job(job: Job, layout: Layout) -> str:
    """Returns why the workers failed, or "" if they ended by themselves."""
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer

    needs = {"CPU": layout.cpus} | ({"GPU": 1} if layout.gpu else {})
    trainer = TorchTrainer(
        _work,
        train_loop_config={"job": job, "threads": layout.threads, "gpu": layout.gpu},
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
    finally:
        (job.folder / SCRATCH).remove()
    return ""


def cause_of(error: BaseException) -> str:
    """The first worker's own error, without Ray's wrapping."""
    failures = getattr(error, "worker_failures", None)
    lines = str(next(iter(failures.values())) if failures else error).strip().splitlines()
    telling = [line for line in lines if "Error" in line.partition(":")[0] or "memory" in line]
    return (telling or lines or [repr(error)])[-1].strip()[:500]


def record_failure(job: Job, reason: str) -> None:
    history = History.read(job.folder)
    history.outcome, history.reason = "failed", reason
    history.write(job.folder)


def _work(config: Mapping[str, Any]) -> None:
    import torch

    from codeprint.stages.streams import step_stream
    from codeprint.training.loop import fit

    torch.set_num_threads(config["threads"])
    fit(config["job"], step_stream, gpu=config["gpu"])
