"""Starts a private Ray, joins a cluster, or takes the Ray that the calling program is using.

Ray is imported only when work needs it, so that mistakes are reported first.
"""

import atexit
import logging
import os
import re
import secrets
import shutil
import site
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

import psutil

from codeprint.environment import PACKAGE, environment, import_path
from codeprint.errors import RunError
from codeprint.execution import ray_internals
from codeprint.execution.failures import cause_of
from codeprint.execution.logs import ray_logs_to
from codeprint.storage import Location, local_root, runs_root

log = logging.getLogger(__name__)

# The environment of the driver and of every worker.
EVERYWHERE = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # One more process, whose notices nothing reads.
    "RAY_task_oom_retries": "4",  # By default, a task that runs out of memory is retried for ever.
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    # A busy stream would ask for more nodes than its layout has. Only this version can be stopped.
    "RAY_DATA_CLUSTER_AUTOSCALER": "V2",
    "RAY_DATA_CLUSTER_SCALING_UP_UTIL_THRESHOLD": "inf",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # It would make an interrupted search look finished.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # glibc would hand each freed tensor back to the kernel, and fault it in again the next step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
COLLECTIVES_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK}
# A private Ray listens on loopback and reports to nobody.
PRIVATE = COLLECTIVES_ON_LOOPBACK | {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # See `ray_internals.bind_to_loopback`.
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
}
VITAL_DAEMONS = ("raylet", "gcs_server")
JOINING = {
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",
    "RAY_gcs_server_port_wait_time_s": "1",  # One attempt to connect. Ray's 20 take many minutes.
}


@dataclass
class _Session:
    """Our use of one Ray, from `start` to `stop`."""

    cleanup: ExitStack = field(default_factory=ExitStack)
    connection: str | None = None  # See `_connection`.
    we_connected: bool = False
    daemons: dict[str, psutil.Process] = field(default_factory=dict)  # A private Ray's, by name.


_session = _Session()


def is_private() -> bool:
    """Whether Ray is this process's alone, and not a cluster. `ray job submit` sets RAY_ADDRESS."""
    if is_running():
        return ray_internals.was_started_by_this_process()
    return os.environ.get("RAY_ADDRESS", "local") in ("local", "")


def is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_callers() -> bool:
    """Whether the calling program ran `ray.init` itself."""
    return is_running() and not (_session.we_connected and _session.connection == _connection())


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
    if is_running() and _session.connection == _connection() and not dead_daemon():
        return
    stop()  # The last session's Ray may have died, or been shut down by the caller.
    atexit.register(stop)
    try:
        _session.cleanup.enter_context(environment(EVERYWHERE))
        _session.we_connected = not is_running()
        if _session.we_connected:
            _connect()
        _session.connection = _connection()
        _prepare()
    except BaseException:
        stop()
        raise


def stop() -> None:
    """A Ray that the caller started or joined stays as it is."""
    _session.cleanup.close()
    _session.connection = None
    _session.daemons = {}


def dead_daemon() -> str:
    """The name of a daemon that a private Ray has lost, or "" if it has them all."""
    for name, daemon in _session.daemons.items():
        with suppress(psutil.NoSuchProcess):
            if daemon.status() != psutil.STATUS_ZOMBIE:
                continue
        return name
    return ""


def require_alive() -> None:
    """Call this while waiting for Ray. Without its daemons it hangs, or exits in silence."""
    if name := dead_daemon():
        raise RunError(
            f"Ray's {name} process has died, most often for lack of memory. Run the command again "
            "to resume."
        )


def require_shared(place: Location, fix: str, *, write: bool = True) -> None:
    """On a cluster, refuse a folder that some node can't write, or a file that it can't read.

    `fix` starts the advice, as in "Set --out to".
    """
    if not is_private():
        start()
        from codeprint.execution import cluster

        advice = f"{fix} a URI such as s3://BUCKET/NAME, or a folder that every node mounts."
        cluster.require_shared(place, advice, write=write)


def _connection() -> str:
    """An id that is new after each `ray.init`."""
    import ray

    context = ray.get_runtime_context()
    return f"{context.get_session_name()} {context.get_job_id()}"


def _connect() -> None:
    private = is_private()
    # A job's working directory is deleted with it, so its logs must lie elsewhere.
    root = local_root() if private else Path(tempfile.gettempdir(), "codeprint")
    logs = root / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    logs.mkdir(parents=True, exist_ok=True)
    log.info("%s Ray (logs: %s)", "Starting" if private else "Joining", Location.of(logs))
    if private:
        _session.cleanup.enter_context(environment(PRIVATE))
    _session.cleanup.enter_context(ray_logs_to(logs / "driver.log"))
    try:
        if private:
            _start_private(logs)
        else:
            _join()
    except Exception as error:  # Ray raises many kinds, even `Exception` itself.
        with (logs / "driver.log").open("a") as file:
            traceback.print_exc(file=file)
        problem = _start_problem(error) if private else _join_problem(error)
        raise RunError(f"{problem} Ray's logs are in {logs}") from error


def _start_problem(error: Exception) -> str:
    if "AF_UNIX path length" in str(error):
        return (
            f"Ray can't start: the path {tempfile.gettempdir()} is too long to hold its sockets. "
            "Set TMPDIR to a shorter one, such as /tmp."
        )
    return f"Ray can't start: {cause_of(error).rstrip('.')}. If the machine is busy, try again."


def _join_problem(error: Exception) -> str:
    address = os.environ["RAY_ADDRESS"]
    cause = cause_of(error).rstrip(".")
    if address.startswith(("http://", "https://")):
        cause = "that is a dashboard's address, which belongs in RAY_API_SERVER_ADDRESS"
    elif host_and_port := re.fullmatch(r"([\w.-]+):(\d+)", address):
        # Ray would blame a missing token, or give a time-out.
        try:
            socket.create_connection((host_and_port[1], int(host_and_port[2])), 5).close()
        except OSError as refusal:
            cause = f"nothing answers there ({refusal})"
    return (
        f"Can't join Ray at RAY_ADDRESS={address}: {cause}. Give the address of a running "
        "cluster, or unset RAY_ADDRESS to run on this machine."
    )


def _prepare() -> None:
    """Refuse a Ray on which our work would fail later, and set a cluster up for it."""
    from codeprint.execution import cluster

    if is_callers():
        cluster.require_package()
    if is_private():
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if child.name() in VITAL_DAEMONS and child.status() != psutil.STATUS_ZOMBIE:
                    _session.daemons[child.name()] = child
    else:
        require_shared(runs_root(), "Set CODEPRINT_RUNS to")
        cluster.start_data_actors_here()
        _session.cleanup.enter_context(cluster.reporting_launch_errors())


def _disconnect() -> None:
    import ray

    # `ray.init` may have failed halfway, or the caller may since have started another Ray.
    if _session.connection is None or not is_callers():
        ray.shutdown()
        ray_internals.forget_auth_token()


def _join() -> None:
    import ray

    # Workers need only the package. If they got the job's working directory, nodes on one machine
    # would unpack it over the one that this process runs in.
    workers = {"env_vars": EVERYWHERE, "py_modules": [str(PACKAGE)], "working_dir": None}
    _session.cleanup.callback(_disconnect)
    with environment(JOINING):
        ray.init(runtime_env=workers, configure_logging=False)


def _start_private(logs: Path) -> None:
    import ray

    cleanup = _session.cleanup
    scratch = Path(tempfile.mkdtemp(prefix="cp"))  # A short path, because Ray's sockets lie in it.
    cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
    cleanup.enter_context(environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)} | import_path()))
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
    try:
        with environment(daemons):
            ray.init(
                address="local",
                num_cpus=local_cpus(),
                include_dashboard=False,
                runtime_env=workers,
                log_to_driver=False,  # Workers' logs are copied at the end.
                configure_logging=False,
            )
    finally:  # A start that fails leaves some daemons running too.
        cleanup.enter_context(_start_reaper(scratch))
        cleanup.callback(_keep_logs, scratch / "ray" / "session_latest" / "logs", logs / "ray")
        cleanup.callback(_disconnect)


def _start_reaper(scratch: Path) -> "subprocess.Popen[bytes]":
    """Ray's daemons are the children of this process whose arguments name `scratch`."""
    script = Path(__file__).with_name("reaper.py")
    command = [sys.executable, "-P", str(script), str(scratch)]
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if str(scratch) in " ".join(child.cmdline()):
                command.append(str(child.pid))
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def _keep_logs(source: Path, target: Path) -> None:
    if source.exists():
        shutil.copytree(source, target, dirs_exist_ok=True)
