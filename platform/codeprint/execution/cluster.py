"""What a cluster has and can grow to, and whether its nodes have what a job needs."""

import logging
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from codeprint.environment import in_fake_cluster
from codeprint.errors import UserError
from codeprint.execution.failures import failing_as
from codeprint.execution.layout import Node, node_of, nodes_allowed
from codeprint.execution.ray_internals import LaunchErrors, autoscaler_config
from codeprint.storage import UNFINISHED, Location

log = logging.getLogger(__name__)
POLL_SECONDS = 2
REPEAT_SECONDS = 300
LOCAL_FILE_SYSTEMS = ("ext4", "xfs", "btrfs", "zfs", "overlay", "tmpfs", "apfs")


def largest_size(config: Mapping[str, Any]) -> list[Node]:
    """The nodes that are up, or those that the autoscaler's `config` allows if they hold more."""
    alive = [node_of(node["Resources"]) for node in _alive_nodes()]
    return max(alive, nodes_allowed(config), key=_gpus_and_cpus)


def gpus_up() -> int:
    return int(ray.cluster_resources().get("GPU", 0))


def nodes_for_cpu_work() -> dict[str, Node]:
    """By id, the nodes that work without a GPU must keep to. It is empty if any node will do.

    An autoscaler starts a GPU node for any task that waits for a CPU, unless it names its nodes.
    """
    config = autoscaler_config()
    if config is not None and not any(node.gpus for node in nodes_allowed(config)[1:]):
        return {}
    alive = {node["NodeID"]: node_of(node["Resources"]) for node in _alive_nodes()}
    with_cpus = {node_id: node for node_id, node in alive.items() if node.cpus}
    # A GPU node that is up should be free to go away.
    without_gpus = {node_id: node for node_id, node in with_cpus.items() if not node.gpus}
    return without_gpus or with_cpus


def cpu_work_selector() -> dict[str, str]:
    """`nodes_for_cpu_work` as a label selector."""
    node_ids = nodes_for_cpu_work()
    return {"ray.io/node-id": f"in({','.join(node_ids)})"} if node_ids else {}


@contextmanager
def reporting_launch_errors() -> Iterator[None]:
    """Meanwhile, log why the autoscaler can't start a node. Work would wait for it in silence."""
    errors, ended = LaunchErrors(), threading.Event()

    def report() -> None:
        reported_at: dict[str, float] = {}
        while not ended.wait(POLL_SECONDS):
            for error in errors.take_new():
                if time.monotonic() - reported_at.get(error, -math.inf) > REPEAT_SECONDS:
                    reported_at[error] = time.monotonic()
                    log.warning(
                        "The cluster can't start a node, and keeps trying. Work goes on with the "
                        "GPUs that are up, or waits if there are none. The cause: %s",
                        error,
                    )

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def require_package() -> None:
    """Refuse a Ray whose workers can't import codeprint."""

    def can_import() -> bool:  # Ray sends a nested function whole, so this needs no codeprint.
        return find_spec("codeprint") is not None

    for address, found in _run_on_each(_alive_nodes(), can_import):
        if not found:
            raise UserError(
                f"Ray's workers at {address} can't import codeprint. Install it on every node, or "
                'give ray.init the argument runtime_env={"py_modules": [codeprint]}.'
            )


def require_shared(place: Location, fix: str, *, write: bool) -> None:
    """Refuse a place that some node can't use: a folder to `write` in, or else a file to read."""
    folder = place if write else place.parent
    if place.is_local and _is_on_local_disk(place) and _can_add_machines():
        raise UserError(f"{folder} is on this node's own disk, which new nodes won't see. {fix}")
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in _alive_nodes() if node["NodeID"] != here]
    if not others:
        return
    probe = place / f".{uuid.uuid4().hex}{UNFINISHED}" if write else place
    if write:
        probe.write_text("")
    try:
        for address, problem in _run_on_each(others, _access_problem, probe, write):
            if problem:
                raise UserError(f"The node at {address} can't use {folder}: {problem}. {fix}")
    finally:
        if write:
            probe.remove()


def start_data_actors_here() -> None:
    """Run a tiny dataset, because Ray Data's own actors stay on the node that first runs one.

    On a GPU node they would keep it from ever being idle, and so from going away.
    """
    rows = ray.data.from_items([{"row": 0}])
    with failing_as("Starting Ray Data"):
        rows.map_batches(lambda batch: batch, batch_size=None, num_cpus=0).take_all()


def _alive_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _run_on_each(
    nodes: list[dict[str, Any]], function: Callable[..., Any], *arguments: object
) -> list[tuple[str, Any]]:
    """Each node's address, with what `function` returned there."""
    task = ray.remote(num_cpus=0)(function)
    results = []
    for node in nodes:
        on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        results.append(task.options(scheduling_strategy=on_node).remote(*arguments))
    addresses = [node["NodeManagerAddress"] for node in nodes]
    with failing_as("Checking the cluster's nodes"):
        return list(zip(addresses, ray.get(results), strict=True))


def _can_add_machines() -> bool:
    return len(nodes_allowed(autoscaler_config() or {})) > 1 and not in_fake_cluster()


def _gpus_and_cpus(nodes: list[Node]) -> tuple[int, int]:
    return sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)


def _is_on_local_disk(place: Location) -> bool:
    path = Path(place.path).resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    # The deepest mount holds the path. Of two at the same point, the later hides the earlier.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))
    return mount.fstype in LOCAL_FILE_SYSTEMS


def _access_problem(probe: Location, write: bool) -> str:
    """Why this node can't read or write `probe`, or "" if it can."""
    try:
        if not probe.exists():
            return "it doesn't see what this node has there"
        if write:
            probe.write_text("")
    except OSError as error:
        return str(error)
    return ""
