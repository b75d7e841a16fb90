"""Joins a Ray cluster, or starts a private Ray.

Ray is imported only when work needs it, so that mistakes are reported first.
"""

import atexit
import logging
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from ipaddress import ip_address
from pathlib import Path

import psutil

from codeprint.environment import PACKAGE, environment, import_path
from codeprint.errors import UserError
from codeprint.execution import ray_internals
from codeprint.execution.logs import ray_logs_to
from codeprint.storage import Location, local_root, runs_root

log = logging.getLogger(__name__)

# The environment of the driver and of every worker.
EVERYWHERE = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # One more process, whose notices nothing reads.
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    # Otherwise a busy stream asks for more nodes, and gets GPU nodes to tokenise on.
    "RAY_DATA_DEFAULT_CLUSTER_SCALING_UP_MAX_CPU_RESOURCE_DELTA": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # It would make an interrupted search look finished.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # glibc would hand each freed tensor back to the kernel, and fault it in again the next step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}
# A private Ray listens on loopback and reports to nobody.
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # See `ray_internals.bind_to_loopback`.
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
}
_session = ExitStack()


def is_private() -> bool:
    """Whether Ray is ours alone, and not a cluster's. `ray job submit` sets RAY_ADDRESS."""
    return os.environ.get("RAY_ADDRESS", "local") == "local"


def is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def on_one_machine() -> bool:
    """A Ray on loopback can have no node anywhere else."""
    import ray

    return ip_address(ray.util.get_node_ip_address()).is_loopback


def this_node() -> dict[str, str]:
    """A label selector for this node. The driver's has the data, and is never a spot instance."""
    import ray

    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def local_cpus() -> int:
    import joblib

    return joblib.cpu_count(only_physical_cores=True)


def start() -> None:
    """Make sure that Ray is running. It stays up until `stop` or the end of the process."""
    if is_running():
        return
    private = is_private()
    # A job's working directory is deleted with it, so its logs must lie elsewhere.
    root = local_root() if private else Path(tempfile.gettempdir(), "codeprint")
    logs = root / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    logs.mkdir(parents=True, exist_ok=True)
    log.info("%s Ray (logs: %s)", "Starting" if private else "Joining", Location.of(logs))
    _session.enter_context(environment(EVERYWHERE | (PRIVATE if private else {})))
    _session.enter_context(ray_logs_to(logs / "driver.log"))
    atexit.register(stop)
    if private:
        _start_private(logs)
    else:
        _join()


def stop() -> None:
    _session.close()


def require_shared(place: Location, fix: str, *, write: bool = True) -> None:
    """On a cluster, refuse a folder that some node can't write, or a file that it can't read.

    `fix` starts the advice, as in "Set --out to".
    """
    if not is_private():
        start()
        from codeprint.execution import cluster

        advice = f"{fix} a URI such as s3://BUCKET/NAME, or a folder that every node mounts."
        cluster.require_shared(place, advice, write=write)


def _join() -> None:
    import ray

    from codeprint.execution import cluster

    # Workers need only the package. If they got the job's working directory, nodes on one machine
    # would unpack it over the one that this process runs in.
    workers = {"env_vars": EVERYWHERE, "py_modules": [str(PACKAGE)], "working_dir": None}
    with environment({"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}):
        ray.init(runtime_env=workers, configure_logging=False)
    _session.callback(ray.shutdown)
    try:
        require_shared(runs_root(), "Set CODEPRINT_RUNS to")
    except UserError:
        stop()
        raise
    cluster.start_data_actors_here()


def _start_private(logs: Path) -> None:
    import ray

    scratch = Path(tempfile.mkdtemp(prefix="cp"))  # A short path, because Ray's sockets lie in it.
    _session.callback(shutil.rmtree, scratch, ignore_errors=True)
    _session.enter_context(environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)} | import_path()))
    ray_internals.bind_to_loopback()
    ray_internals.forget_auth_token()
    ray_internals.stop_cloud_detection(scratch)

    # Ray's daemons get `scratch` as their home. Workers get the user's, with its model cache.
    workers = {"env_vars": {"HOME": str(Path.home())}}
    daemons = {
        "HOME": str(scratch),
        "RAY_TMPDIR": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),
    }
    earlier_children = psutil.Process().children()
    with environment(daemons):
        ray.init(
            address="local",
            num_cpus=local_cpus(),
            include_dashboard=False,
            runtime_env=workers,
            log_to_driver=False,  # Workers' logs are copied at the end.
            configure_logging=False,
        )
    started = [child for child in psutil.Process().children() if child not in earlier_children]
    _session.enter_context(_start_reaper(scratch, started))
    _session.callback(_keep_logs, scratch / "ray" / "session_latest" / "logs", logs / "ray")
    _session.callback(ray.shutdown)


def _start_reaper(scratch: Path, daemons: list[psutil.Process]) -> "subprocess.Popen[bytes]":
    script = Path(__file__).with_name("reaper.py")
    command = [sys.executable, "-P", str(script), str(scratch), *(str(one.pid) for one in daemons)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def _keep_logs(source: Path, target: Path) -> None:
    if source.exists():
        shutil.copytree(source, target, dirs_exist_ok=True)
