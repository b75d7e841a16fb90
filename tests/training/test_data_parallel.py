"""Two real processes on gloo, beside one."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import kit
from codeprint.nn.packing import pack, worker_share
from codeprint.training import validation
from codeprint.training.loop import Trainer
from codeprint.training.plan import Step

# With a budget of 40 tokens, one worker gets more micro-batches than the other.
LENGTHS = [32, 19, 19, 19, 19, 3, 2]


def steps():
    rng = np.random.default_rng(0)
    windows = [rng.integers(5, 300, length).astype(np.int32) for length in LENGTHS]
    classes = np.array([0, 0, 2, 0, 1, 0, 2])
    return [Step(windows, classes), Step(windows[:1], classes[2:3])]  # One row for two workers.


def observe(job):
    run, seen = Trainer(job, gpu=False), {"gradients": []}
    scored, score = [], validation.score
    validation.score = lambda model, rows, *rest: (
        scored.append(len(rows)) or score(model, rows, *rest)
    )
    try:
        seen["logits"], seen["scored"] = run.validation.final([16], None)[1][16], sum(scored)
    finally:
        validation.score = score
    for step in steps():
        run.learner.accumulate(step)
        seen["gradients"].append([p.grad.clone() for p in run.model.parameters()])
        run.learner.optimizer.zero_grad(set_to_none=False)
    seen["batches"] = [
        len(list(run.model.batches([steps()[0].windows[i] for i in worker_share(LENGTHS, r, 2)])))
        for r in (0, 1)
    ]
    for step in steps() * 2:
        run.learner.step(step)
    return seen | {"weights": run.model.state_dict()}


def run_out_of_memory(job, rank):
    """The gradient and the loss of a step in which rank 1 runs out of memory, after calm steps."""
    outcomes = {}
    for when in ("never", "forward", "backward"):
        run = Trainer(job, gpu=False)
        large, small = steps()
        for _ in range(3):
            run.learner.step(small)

        def fail_if_large(tensor):
            if tensor.shape[1] > 40:
                raise torch.OutOfMemoryError("CUDA out of memory.")

        def hook(module, inputs, output, when=when):
            if when == "forward":
                fail_if_large(output)
            elif when == "backward":  # The other layers have their gradients by then.
                output.register_hook(fail_if_large)

        if rank == 1:
            run.model.encoder.embeddings.register_forward_hook(hook)
        run.learner.step(large)
        loss = run.learner.accumulate(large)
        gradients = [p.grad.clone() for p in run.model.parameters()]
        outcomes[when] = {"result": [loss, *gradients], "path": run.model.code_path}
    return outcomes


def worker(rank, job, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    roomy = replace(job, resources=replace(job.resources, micro_batch_tokens=None))
    seen = observe(job) | {"out of memory": run_out_of_memory(roomy, rank)}
    torch.save(seen, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def job(tmp_path_factory, backbones):
    settings = kit.member(backbones["modernbert"], loss__smoothing=0.1, loss__weight_exponent=1)
    return kit.bare_job(tmp_path_factory.mktemp("job"), settings, kit.rows(80), kit.rows(1001))


@pytest.fixture(scope="module")
def pair(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    small = replace(job, resources=replace(job.resources, micro_batch_tokens=40))
    torch.multiprocessing.spawn(worker, (small, folder), nprocs=2)
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in (0, 1)]


@pytest.fixture(scope="module")
def alone(job):
    return observe(job)


def test_the_gradient_is_that_of_one_large_batch(job, pair, alone):
    assert pair[0]["batches"][0] != pair[0]["batches"][1]
    for number, step in enumerate(steps()):
        run = Trainer(job, gpu=False)
        logits = run.model(
            pack(step.windows, job.data.tokenisation.special_tokens, torch.device("cpu"))
        )
        classes = torch.from_numpy(step.classes)
        weights = 1 / torch.bincount(torch.tensor(run.plan.classes))[classes]
        losses = cross_entropy(logits, classes, reduction="none", label_smoothing=0.1)
        ((losses * weights).sum() / weights.sum()).backward()
        expected = [p.grad for p in run.model.parameters()]
        for seen in (*pair, alone):
            torch.testing.assert_close(seen["gradients"][number], expected, atol=1e-6, rtol=1e-4)


def test_two_workers_with_accumulation_take_the_steps_of_one(job, pair, alone):
    torch.testing.assert_close(pair[0]["weights"], pair[1]["weights"], atol=0, rtol=0)
    torch.testing.assert_close(pair[0]["weights"], alone["weights"], atol=2e-4, rtol=0)
    moved = alone["weights"]["head.weight"] - Trainer(job, gpu=False).model.head.weight
    assert moved.abs().max() > 2e-3


def test_each_of_1001_validation_rows_is_scored_once(pair, alone):
    assert [seen["scored"] for seen in pair] == [501, 500]
    for seen in pair:
        np.testing.assert_allclose(seen["logits"], alone["logits"], atol=1e-5)


@pytest.mark.parametrize("when", ["forward", "backward"])
def test_one_worker_running_out_of_memory_changes_no_workers_gradient(pair, when):
    outcomes = [seen["out of memory"] for seen in pair]
    assert ["halved" in outcome[when]["path"] for outcome in outcomes] == [False, True]
    for outcome in outcomes:
        expected = outcome["never"]["result"]
        torch.testing.assert_close(outcome[when]["result"], expected, atol=1e-5, rtol=1e-3)
