"""What a joined cluster has, what it can grow to, and whether its nodes share their storage."""

import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from codeprint.environment import in_fake_cluster
from codeprint.errors import UserError
from codeprint.execution.layout import Node, node_of, nodes_allowed
from codeprint.execution.ray_internals import autoscaler_config
from codeprint.storage import UNFINISHED, Location

LOCAL_FILE_SYSTEMS = ("ext4", "xfs", "btrfs", "zfs", "overlay", "tmpfs", "apfs")


def largest_size(config: Mapping[str, Any]) -> list[Node]:
    """The nodes that are up, or those that the autoscaler's `config` allows if they hold more."""
    alive = [node_of(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    return max(alive, nodes_allowed(config), key=_gpus_and_cpus)


def require_shared(place: Location, fix: str, *, write: bool) -> None:
    """Refuse a place that some node can't use: a folder to `write` in, or else a file to read."""
    folder = place if write else place.parent
    if place.is_local and _is_on_local_disk(place) and _can_add_machines():
        raise UserError(f"{folder} is on this node's own disk, which new nodes won't see. {fix}")
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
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
    rows.map_batches(lambda batch: batch, batch_size=None, num_cpus=0).take_all()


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
