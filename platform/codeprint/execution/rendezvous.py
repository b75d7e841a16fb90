"""Sets up torch's process group for workers on one machine, which find each other through a file.

Ray's `TorchConfig` opens a port on every interface, and asks DNS about each worker that connects.
A file needs neither, and Ray Train's controller then doesn't have to import torch.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray.train
from ray.train.backend import Backend, BackendConfig


class OneMachineBackend(Backend):
    """It sets up nothing, since each worker enters `process_group` itself."""

    share_cuda_visible_devices = True  # NCCL needs to see the other workers' GPUs.


class OneMachineConfig(BackendConfig):
    backend = "joined by the workers themselves"

    @property
    def backend_cls(self) -> type[Backend]:
        return OneMachineBackend


@contextmanager
def process_group(name: str, *, gpu: bool) -> Iterator[None]:
    """Join the other workers of this run. `name` must be new for each attempt at the run."""
    import torch
    from ray.train.torch import get_device

    if gpu:
        torch.cuda.set_device(get_device())
    context = ray.train.get_context()
    if context.get_world_size() == 1:
        yield
        return
    torch.distributed.init_process_group(
        "nccl" if gpu else "gloo",
        Path(tempfile.gettempdir(), f"codeprint-{name}").as_uri(),
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
    )
    yield
    torch.distributed.destroy_process_group()
