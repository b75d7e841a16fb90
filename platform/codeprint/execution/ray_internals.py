"""Every use of Ray that its public API doesn't cover. These tie us to one minor version of Ray.

Each has a test in `tests/execution/test_ray_internals.py` that fails when it stops working. Ray is
imported inside the functions, as everywhere that a command can reach without needing it.
"""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
import yaml

LOG_BYTES_READ = 1 << 20


def bind_to_loopback() -> None:
    """Make the next Ray use loopback. Otherwise it finds its address by a route to 8.8.8.8.

    Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER only on import, which a caller may have done.
    """
    from ray._private import ray_constants

    _replace(ray_constants, "ENABLE_RAY_CLUSTER", False)


def forget_auth_token() -> None:
    """Ray reads RAY_AUTH_TOKEN once in a process, so a second Ray would get the first one's."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def stop_cloud_detection(home: Path) -> None:
    """Ray's head asks cloud metadata addresses where it is, unless its HOME has this file."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")


def send_daemon_messages_to(logger: logging.Logger) -> None:
    """Ray prints its daemons' warnings to standard output, even with `log_to_driver=False`."""
    from ray._private import worker

    def log(data: Mapping[str, Any], **_: object) -> None:
        if text := "\n".join(data["lines"]).strip():  # Once the head is gone, blanks pour in.
            logger.warning("(%s) %s", data.get("pid"), text)

    _replace(worker, "print_to_stdstream", log)


def trainer_without_cleaner() -> Any:
    """`TorchTrainer`, less the actor that frees a placement group after its controller dies.

    That actor is one more process for each run. It also needs the dashboard, which a private Ray
    lacks, and would stay for ever without one. `workers.clean_up` does its job.
    """
    from ray.train.torch import TorchTrainer
    from ray.train.v2._internal.callbacks.placement_group_callback import (
        PlacementGroupCleanerCallback,
    )

    class Trainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            callbacks = super()._create_default_callbacks()  # type: ignore[misc]
            return [one for one in callbacks if not isinstance(one, PlacementGroupCleanerCallback)]

    return Trainer


def is_startup_timeout(error: BaseException) -> bool:
    """Whether Ray Train gave up waiting for its workers' resources. The class is not public."""
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError)


def was_started_by_this_process() -> bool:
    """Whether `ray.init` started the running Ray. Nothing public tells that from joining one."""
    from ray._private.worker import global_worker

    return global_worker.node is not None and global_worker.node.is_head()


def autoscaler_config() -> dict[str, Any] | None:
    """The cluster's file, read from where the autoscaler on this node reads it.

    Ray has no call that tells a job how far the cluster may grow. The result is empty for a cluster
    of a fixed size, and None if no autoscaler runs here, as under KubeRay.
    """
    paths = _autoscaler_paths()
    if paths is None:
        return None
    file = paths.get("--autoscaling-config")
    return yaml.safe_load(file.read_text()) if file else {}


class LaunchErrors:
    """Follows the autoscaler's log, the only place where Ray puts why a node didn't start."""

    LINE = re.compile(
        r"-- (?:Failed to launch \d+ nodes of type|Ray installation failed on instance) \S+: (.+)"
    )

    def __init__(self) -> None:
        folder = (_autoscaler_paths() or {}).get("--logs-dir")
        self.file = folder / "monitor.log" if folder else None
        self.position = 0
        self.take_new()  # What is there already concerns earlier work.

    def take_new(self) -> list[str]:
        """The errors since the last call."""
        if self.file is None:
            return []
        try:
            with self.file.open("rb") as stream:
                size = stream.seek(0, os.SEEK_END)
                start = self.position if self.position <= size else 0  # The log may be rotated.
                stream.seek(max(start, size - LOG_BYTES_READ))
                text = stream.read().decode(errors="replace")
                self.position = stream.tell()
        except FileNotFoundError:
            return []
        return self.LINE.findall(text)


def _autoscaler_paths() -> dict[str, Path] | None:
    """The paths among the options of this cluster's autoscaler, if it runs on this node."""
    import ray

    gcs_port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if not any(word.endswith("/monitor.py") for word in words):
            continue
        options = dict(word.split("=", 1) for word in words if "=" in word)
        if options.get("--gcs-address", "").endswith(f":{gcs_port}"):
            names = options.keys() & {"--autoscaling-config", "--logs-dir"}
            return {name: Path(process.cwd(), Path(options[name]).expanduser()) for name in names}
    return None


def _replace(module: object, name: str, value: object) -> None:
    """Unlike an assignment, this fails once Ray has no such name."""
    getattr(module, name)
    setattr(module, name, value)
