"""How the workers of a Ray on one machine find each other: through a file.

Ray's own way opens a port on every interface and asks DNS about each worker that connects. This
way does neither, and spares Ray Train's controller the import of torch.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray.train
from ray.train.backend import Backend, BackendConfig


class OneMachineBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other workers' GPUs.


class OneMachineConfig(BackendConfig):
    backend = "joined by the workers themselves"

    @property
    def backend_cls(self) -> type[Backend]:
        return OneMachineBackend


@contextmanager
def process_group(name: str, *, gpu: bool) -> Iterator[None]:
    """`name` must be new for each attempt at a run."""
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
