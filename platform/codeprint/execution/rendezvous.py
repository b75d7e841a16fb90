"""Sets up torch's process group, through which a run's workers exchange gradients.

Workers on one machine find each other through a file. Ray's `TorchConfig` opens a port on every
interface, and asks DNS about each worker that connects. A file needs neither, and Ray Train's
controller then doesn't have to import torch.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray.train
from ray.train.backend import Backend, BackendConfig

from codeprint.execution.runtime import COLLECTIVES_ON_LOOPBACK

# The other workers wait while one uploads a checkpoint. At 1 MB/s this is enough for 7 GB, which
# is more than ModernBERT-large needs. Ray notices a dead worker long before.
TIMEOUT = timedelta(hours=2)


class OneMachineBackend(Backend):
    """It sets up nothing, since each worker enters `process_group` itself."""

    share_cuda_visible_devices = True  # NCCL needs to see the other workers' GPUs.


class OneMachineConfig(BackendConfig):
    backend = "joined by the workers themselves"

    @property
    def backend_cls(self) -> type[Backend]:
        return OneMachineBackend


def across_nodes(gpu: bool) -> BackendConfig:
    """Ray's `TorchConfig`, which first checks each GPU. NCCL's own error wouldn't give the fix."""
    from ray.train.torch import TorchConfig

    from codeprint.nn.gpu_check import require_working_gpu

    class CheckingBackend(TorchConfig().backend_cls):  # type: ignore[misc]
        def on_start(self, worker_group: Any, backend_config: BackendConfig) -> None:
            if gpu:
                worker_group.execute(select_gpu)
                worker_group.execute(require_working_gpu)
            super().on_start(worker_group, backend_config)

    class CheckingConfig(TorchConfig):
        backend_cls = CheckingBackend

    return CheckingConfig("nccl" if gpu else "gloo", timeout_s=int(TIMEOUT.total_seconds()))


def select_gpu() -> None:
    """Make this worker's GPU the current one. It also sees those of its node's other workers."""
    import torch
    from ray.train.torch import get_device

    if torch.cuda.is_available():
        torch.cuda.set_device(get_device())


@contextmanager
def process_group(name: str, *, gpu: bool) -> Iterator[None]:
    """Join this run's other workers on one machine. `name` must be new for each attempt."""
    import torch

    context = ray.train.get_context()
    if context.get_world_size() == 1:
        yield
        return
    os.environ.update(COLLECTIVES_ON_LOOPBACK)
    torch.distributed.init_process_group(
        "nccl" if gpu else "gloo",
        Path(tempfile.gettempdir(), f"codeprint-{name}").as_uri(),
        timeout=TIMEOUT,
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
    )
    yield
    torch.distributed.destroy_process_group()
