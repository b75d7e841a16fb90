"""Each way for work to fail on a real Ray gives one line with the cause."""

import os
import signal

import pytest

import kit
from codeprint.corpus.sources import open_input
from codeprint.errors import RunError, UserError
from codeprint.execution import runtime
from codeprint.execution.coordinator import Coordinator
from codeprint.execution.failures import cause_of, failing_as


@pytest.fixture
def split(tmp_path):
    runtime.start()
    return open_input(kit.write(tmp_path / "rows.csv", kit.rows(3)), labelled=False)


def extract_features(split, extract):
    from codeprint.execution.streams import RayStreams

    list(RayStreams().features(split, extract, 10))


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [
        (UserError("No such column.\nName another."), UserError, "No such column. Name another."),
        (RunError("It changed."), RunError, "Reading features failed: It changed."),
        (Exception("no merges"), RunError, "Reading features failed: Exception: no merges"),
        (MemoryError(), RunError, "Reading features failed: MemoryError"),
        (
            OSError("bad:\n  magic\nError: advice"),
            RunError,
            "Reading features failed: OSError: bad: magic",
        ),
    ],
)
def test_an_error_in_a_task_comes_back_as_itself(split, error, raised, message):
    def fail(_):
        raise error from KeyError("what led to it")

    with pytest.raises(raised) as caught:
        extract_features(split, fail)
    assert (type(caught.value), str(caught.value)) == (raised, message)


def test_a_mistake_found_while_an_actor_starts_is_still_a_user_error(split):
    from ray.data import ActorPoolStrategy

    from codeprint.execution.streams import RayStreams

    class Loader:
        def __init__(self):
            raise UserError("The model is damaged.")

        def __call__(self, block):
            return block

    rows = RayStreams().code(split, 1000)
    with pytest.raises(UserError, match=r"^The model is damaged\.$"), failing_as("Predicting"):
        rows.map_batches(Loader, batch_size=None, compute=ActorPoolStrategy(size=1)).take_all()


def test_a_task_that_always_kills_its_worker_is_not_tried_for_ever(slow, split):
    with pytest.raises(
        RunError, match=r"^Reading features failed: a worker process crashed[^\n]*memory"
    ):
        extract_features(split, lambda _: os.kill(os.getpid(), signal.SIGKILL))


def test_a_dead_coordinator_is_named():
    coordinator, actor = Coordinator.start()
    import ray

    assert coordinator.take_updates() == {}
    ray.kill(actor)
    with pytest.raises(RunError, match="follows this command's runs has died"):
        for _ in range(1000):  # It dies a moment later.
            coordinator.take_updates()


def test_the_worker_that_failed_first_explains_a_run():
    from ray.train import WorkerGroupError

    peer = RuntimeError("[pair.cc:547] Connection closed by peer [127.0.0.1]:4711")
    error = WorkerGroupError("", {0: peer, 1: ZeroDivisionError("division by zero"), 2: peer})
    assert cause_of(error) == "ZeroDivisionError: division by zero"
    error.worker_failures[3] = RunError("The disk is full.")
    assert cause_of(error) == "The disk is full."
