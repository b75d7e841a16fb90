"""Each test fails when a use of Ray's internals stops working, as it might after an upgrade.

`tests/stages/test_tune.py` also checks, in every process of a search, that nothing leaves the
machine, and `test_cluster.py` that a real autoscaler's limits and launch errors are found, and
that a cluster is not taken for this process's own Ray.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import kit
from codeprint.execution import ray_internals, runtime

CALLERS_PROGRAM = """
import ray  # Before codeprint can set any environment variable.
import time
from ray._private import services, utils
from codeprint.execution import runtime

def no_route(*_):
    raise SystemExit("It looked for a route to the outside.")

services.node_ip_address_from_perspective = no_route
for _ in range(2):  # The second Ray has another token.
    runtime.stop()
    runtime.start()
    assert ray.get(ray.put(7)) == 7
    assert runtime.on_one_machine()
utils.push_error_to_driver(ray._private.worker.global_worker, "test", "A daemon's warning")
time.sleep(1)
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CODEPRINT_RUNS", str(folder))
        for name in runtime.PRIVATE:
            patch.delenv(name, raising=False)
        command = [sys.executable, "-c", CALLERS_PROGRAM]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done, "".join(file.read_text() for file in folder.glob("logs/*/driver.log"))


def test_a_ray_that_was_imported_first_stays_on_loopback_and_can_start_twice(program):
    done, _ = program
    assert done.returncode == 0, done.stderr


def test_a_daemons_warning_goes_to_the_log_and_not_to_standard_output(program):
    done, log = program
    assert done.stdout == ""
    assert "A daemon's warning" in log


def test_the_head_does_not_ask_which_cloud_it_is_in(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib
    from ray.dashboard.modules.usage_stats import usage_stats_head

    assert '"~/ray_bootstrap_config.yaml"' in Path(usage_stats_head.__file__).read_text()
    asked = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append(1))
    for name in ("KUBERNETES_SERVICE_HOST", "RAY_USAGE_STATS_KUBERAY_IN_USE"):
        monkeypatch.delenv(name, raising=False)
    file = tmp_path / "ray_bootstrap_config.yaml"
    usage_lib.get_cluster_config_to_report(str(file))
    assert asked == [1]
    ray_internals.stop_cloud_detection(tmp_path)
    usage_lib.get_cluster_config_to_report(str(file))
    assert asked == [1]


def test_the_trainer_lacks_the_cleaner_and_nothing_else():
    from ray.train.torch import TorchTrainer

    def callbacks(trainer):
        return {type(one).__name__ for one in trainer(print)._create_default_callbacks()}

    ours = callbacks(ray_internals.trainer_without_cleaner())
    assert callbacks(TorchTrainer) - ours == {"PlacementGroupCleanerCallback"}


def test_the_autoscaler_of_a_running_ray_is_found():
    runtime.start()
    assert kit.wait_for(lambda: ray_internals.autoscaler_config() == {}, 20)


def test_a_start_up_time_out_is_told_from_other_failures():
    from ray.train import ControllerError
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    assert ray_internals.is_startup_timeout(ControllerError(WorkerGroupStartupTimeoutError(8)))
    assert not ray_internals.is_startup_timeout(ControllerError(TimeoutError()))


def test_a_ray_that_this_process_started_is_known_as_such():
    runtime.start()
    assert ray_internals.was_started_by_this_process()


def test_ray_still_reads_each_variable_that_we_set():
    import ray

    source = "".join(file.read_text() for file in Path(ray.__file__).parent.rglob("*.py"))
    known = set(re.findall(r"(?:RAY|TUNE)_\w+", source))
    if b"task_oom_retries" in Path(ray._raylet.__file__).read_bytes():  # Its C++ reads this one.
        known.add("RAY_task_oom_retries")
    ours = {*runtime.EVERYWHERE, *runtime.PRIVATE, *runtime.JOINING}
    assert {name for name in ours if name.startswith(("RAY_", "TUNE_"))} <= known
