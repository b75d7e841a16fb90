"""Every use of Ray that its public API doesn't cover. These tie us to one minor version of Ray.

Each has a test in `tests/execution/test_ray_internals.py` that fails when it stops working. Ray is
imported inside the functions, as everywhere that a command can reach without needing it.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
import yaml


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


def autoscaler_config() -> dict[str, Any] | None:
    """The cluster's file, read from where the autoscaler on this node reads it.

    Ray has no call that tells a job how far the cluster may grow. The result is empty for a cluster
    of a fixed size, and None if no autoscaler runs here, as under KubeRay.
    """
    import ray

    gcs_port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if not any(word.endswith("/monitor.py") for word in words):
            continue
        options = dict(word.split("=", 1) for word in words if "=" in word)
        if options.get("--gcs-address", "").endswith(f":{gcs_port}"):
            name = options.get("--autoscaling-config")
            if not name:
                return {}
            return yaml.safe_load(Path(process.cwd(), Path(name).expanduser()).read_text())
    return None


def _replace(module: object, name: str, value: object) -> None:
    """Unlike an assignment, this fails once Ray has no such name."""
    getattr(module, name)
    setattr(module, name, value)
