"""Attaches to a Ray cluster, or starts a private one.

Ray is imported only when work needs it, so mistakes are reported first.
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
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr
from importlib import import_module
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import psutil

from codeprint.config import Resources
from codeprint.environment import AS_COMMAND, PACKAGE, environment, import_path
from codeprint.errors import UserError
from codeprint.layout import Layout, Node, lay_out
from codeprint.storage import Location, local_root, runs_root

log = logging.getLogger(__name__)

EVERYWHERE = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # A process a run, whose notices nothing reads.
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    # A busy stream would ask for more nodes: GPU nodes, to tokenise on. The layout does the asking.
    "RAY_DATA_DEFAULT_CLUSTER_SCALING_UP_MAX_CPU_RESOURCE_DELTA": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # It would make an interrupted search look finished.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # glibc would hand each freed tensor back to the kernel, and fault it in again the next step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}
# A private Ray listens on loopback and reports to nobody.
EMBEDDED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Else it learns its address by a route to 8.8.8.8.
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
}
SHARED = "a URI such as s3://BUCKET/NAME, or a folder that every node mounts."
_session = ExitStack()


def is_embedded() -> bool:
    """`ray job submit` sets RAY_ADDRESS."""
    return os.environ.get("RAY_ADDRESS", "local") == "local"


def on_one_machine() -> bool:
    """A Ray on loopback can have no node anywhere else."""
    import ray

    return ip_address(ray.util.get_node_ip_address()).is_loopback


def start() -> None:
    """Make sure that Ray is running. It stays up until `stop` or the end of the process."""
    if _is_running():
        return
    # A job's working directory is deleted with it.
    root = local_root() if is_embedded() else Path(tempfile.gettempdir(), "codeprint")
    logs = root / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    logs.mkdir(parents=True, exist_ok=True)
    log.info("%s Ray (logs: %s)", "Starting" if is_embedded() else "Joining", Location.of(logs))
    _session.enter_context(environment(EVERYWHERE | (EMBEDDED if is_embedded() else {})))
    for library in ("ray.data", "ray.tune"):  # Each sets up its loggers, which `_log_to` undoes.
        import_module(library)
    _log_to(logs / "driver.log")
    if AS_COMMAND.is_set():  # A caller's own logging would vanish too.
        _session.enter_context(_native_errors_to(logs / "driver.log"))
    atexit.register(stop)
    if is_embedded():
        _start_embedded(logs)
    else:
        _join()


def stop() -> None:
    _session.close()


def layout(resources: Resources, runs: int, batch: int = 0) -> Layout:
    """`lay_out` on what is at hand. It joins a cluster to ask, but starts no private Ray."""
    if is_embedded() and not _is_running():
        gpus = 0 if resources.gpus == 0 else import_module("torch").cuda.device_count()
        nodes, limited = [Node(_local_cpus(), gpus)], True
    else:
        start()
        from codeprint import cluster

        autoscaler = cluster.Autoscaler.of_cluster()
        nodes, limited = cluster.nodes(autoscaler), autoscaler.found or is_embedded()
    gpus = sum(node.gpus for node in nodes)
    if limited and (resources.gpus or 0) > gpus:
        more = "" if is_embedded() else ", counting those that the cluster can add"
        raise UserError(
            f"resources.gpus={resources.gpus}, but there are {gpus} GPUs{more}. Ask for fewer"
            + ("." if is_embedded() else ", or raise max_workers in the cluster's file.")
        )
    if not (limited or gpus) and len(nodes) == 1 and resources.gpus is None:
        raise UserError(
            "The cluster has only a head with no GPU, and what it can add is not known here. Set "
            "resources.gpus to the number to wait for, or to 0 to run on CPUs."
        )
    return lay_out(nodes, resources, runs, batch)


def require_shared(place: Location, fix: str, *, write: bool = True) -> None:
    """On a cluster, refuse a folder that a node can't write, or else a file that it can't read."""
    if not is_embedded():
        start()
        from codeprint import cluster

        cluster.require_shared(place, f"{fix} {SHARED}", write=write)


def this_node() -> dict[str, str]:
    """A label selector, for what must not be lost with a spot worker."""
    import ray

    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def _is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _join() -> None:
    import ray

    from codeprint import cluster

    # Workers need only the package. Nodes on one machine would unpack a job's working directory
    # over the one that this process runs in.
    settings = {"env_vars": EVERYWHERE, "py_modules": [str(PACKAGE)], "working_dir": None}
    with environment({"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}):
        ray.init(runtime_env=settings, configure_logging=False)
    _session.callback(ray.shutdown)
    try:
        require_shared(runs_root(), "Set CODEPRINT_RUNS to")
    except UserError:
        stop()
        raise
    cluster.keep_helpers_here()
    cluster.offer_hub_token()
    _session.callback(cluster.withdraw_hub_token)


def _start_embedded(logs: Path) -> None:
    import ray
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    ray_constants.ENABLE_RAY_CLUSTER = False  # Read on import, which the caller may have done.
    scratch = Path(tempfile.mkdtemp(prefix="cp"))  # Short: Ray's sockets live in it.
    _session.callback(shutil.rmtree, scratch, ignore_errors=True)
    _session.enter_context(environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)} | import_path()))
    AuthenticationTokenLoader.instance().reset_cache()  # It may hold an earlier Ray's token.
    # Ray's daemons ask cloud metadata addresses where they are, unless their home has this file.
    # Workers get the user's home back, with its model cache and credentials.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    workers = {"env_vars": {"HOME": str(Path.home())}}
    earlier = psutil.Process().children()
    with environment({"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}):
        ray.init(
            address="local",
            num_cpus=_local_cpus(),
            include_dashboard=False,
            runtime_env=workers,
            log_to_driver=False,  # Workers' logs are kept at the end.
            configure_logging=False,
            _temp_dir=str(scratch),
        )
    daemons = [str(child.pid) for child in psutil.Process().children() if child not in earlier]
    reaper = [sys.executable, "-P", str(PACKAGE / "reaper.py"), str(scratch), *daemons]
    _session.enter_context(subprocess.Popen(reaper, stdin=subprocess.PIPE, start_new_session=True))
    _session.callback(_keep_logs, scratch / "session_latest" / "logs", logs)
    _session.callback(ray.shutdown)


def _keep_logs(source: Path, target: Path) -> None:
    if source.exists():
        shutil.copytree(source, target / "ray", dirs_exist_ok=True)


def _log_to(file: Path) -> None:
    from ray._private import worker

    handler = logging.FileHandler(file, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s %(message)s"))
    _session.callback(handler.close)
    for name in ("ray.data", "ray.train", "ray.tune", "ray.air", "ray._private", "ray.util"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False

    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # It has no successor yet.

    def to_log(data: Mapping[str, Any], **_: object) -> None:
        if text := "\n".join(data["lines"]).strip():  # Once the head is gone, blanks pour in.
            worker.logger.warning("(%s) %s", data.get("pid"), text)

    # Ray has no setting that keeps its daemons' warnings off standard output.
    worker.print_to_stdstream = to_log  # type: ignore[assignment]


@contextmanager
def _native_errors_to(file: Path) -> Iterator[None]:
    """Ray's C++ writes straight to descriptor 2. Python's own stderr stays on the terminal."""
    with file.open("a") as sink, os.fdopen(os.dup(2), "w", buffering=1) as terminal:
        os.dup2(sink.fileno(), 2)
        try:
            with redirect_stderr(terminal):
                yield
        finally:
            os.dup2(terminal.fileno(), 2)


def _local_cpus() -> int:
    import joblib

    return joblib.cpu_count(only_physical_cores=True)
