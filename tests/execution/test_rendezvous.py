"""The process groups of real Ray Train workers, on gloo. NCCL itself needs GPUs."""

import json
import os

import pytest
import torch

from codeprint.execution import ray_internals, runtime
from codeprint.execution.failures import cause_of


def fit(function, config, folder):
    from ray.train import RunConfig, ScalingConfig

    ray_internals.trainer_without_cleaner()(
        function,
        torch_config=config,
        scaling_config=ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.5}),
        run_config=RunConfig(storage_path=str(folder)),
    ).fit()


def test_workers_on_one_machine_use_loopback_and_wait_out_an_upload(slow, tmp_path):
    runtime.start()
    from codeprint.execution.rendezvous import OneMachineConfig, process_group

    name = f"test-{os.getpid()}"

    def work():
        os.environ["NCCL_SOCKET_IFNAME"] = "eth0"  # As a user's shell may set it.
        with process_group(name, gpu=False):
            gloo = torch.distributed.group.WORLD._get_backend(torch.device("cpu"))
            seen = [os.environ["NCCL_SOCKET_IFNAME"], gloo.options._timeout.total_seconds()]
            if torch.distributed.get_rank() == 0:
                (tmp_path / "seen.json").write_text(json.dumps(seen))
            torch.distributed.barrier()

    fit(work, OneMachineConfig(), tmp_path)
    interface, seconds = json.loads((tmp_path / "seen.json").read_text())
    assert interface in ("lo", "lo0")
    assert seconds == 2 * 3600


def test_workers_across_nodes_wait_as_long():
    runtime.start()
    from codeprint.execution.rendezvous import across_nodes

    assert across_nodes(gpu=True).timeout_s == 2 * 3600


def test_a_private_ray_keeps_nccl_on_loopback():
    runtime.start()
    import ray

    interface = ray.remote(lambda: os.environ.get("NCCL_SOCKET_IFNAME")).remote()
    assert ray.get(interface) in ("lo", "lo0")


@pytest.mark.skipif(torch.cuda.is_available(), reason="It needs a torch that can't use a GPU.")
def test_workers_across_nodes_test_their_gpus_before_nccl_starts(slow, tmp_path):
    runtime.start()
    from ray.train import TrainingFailedError

    from codeprint.execution.rendezvous import across_nodes

    with pytest.raises(TrainingFailedError) as caught:
        fit(lambda: None, across_nodes(gpu=True), tmp_path)
    assert cause_of(caught.value).startswith(f"torch {torch.__version__} can't use the GPU: ")
