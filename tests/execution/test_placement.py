"""GPUs that torch sees and can't use. The errors are CUDA's, but no real GPU raises them here."""

import re

import pytest
import torch

from codeprint.config import Resources
from codeprint.errors import RunError, UserError
from codeprint.execution.layout import Layout
from codeprint.execution.placement import place
from codeprint.execution.workers import init_worker

OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU "
    "driver by downloading and installing a new version."
)
V100 = (
    "CUDA error: no kernel image is available for execution on the device\n"
    "CUDA kernel errors might be asynchronously reported at some other API call."
)


@pytest.fixture(
    params=[(OLD_DRIVER, r"too old.*driver 580"), (V100, r"no kernel image.*CUDA 12\.6")],
    ids=["old driver", "V100"],
)
def cause_and_fix(request, monkeypatch):
    error, pattern = request.param

    def fail(*_, **__):
        raise RuntimeError(error)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: error == V100)
    monkeypatch.setattr(torch, "ones", fail)
    return pattern


def test_a_gpu_that_was_asked_for_is_refused(cause_and_fix):
    with pytest.raises(UserError, match=cause_and_fix):
        place(Resources(gpus=1), 1)


def test_a_gpu_that_was_not_asked_for_is_left_out_with_one_warning(cause_and_fix, caplog):
    assert not place(Resources(), 1).gpu
    assert not place(Resources(), 3).gpu
    [warning] = caplog.messages
    assert re.match(f"Running on CPUs.*{cause_and_fix}", warning)


def test_a_worker_tests_its_gpu(cause_and_fix):
    with pytest.raises(RunError, match=cause_and_fix):
        init_worker(Layout(1, 1, gpu=True, cpus=torch.get_num_threads()))


def test_a_gpu_that_works_is_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    layout = place(Resources(), 5)
    assert (layout.gpu, layout.parallel) == (True, 2)
