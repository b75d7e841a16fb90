"""What a joined cluster has, what it can grow to, and whether its nodes share their storage."""

import uuid
from collections.abc import Mapping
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

OWN_DISKS = ("ext4", "xfs", "btrfs", "zfs", "overlay", "tmpfs", "apfs")


def largest_size(config: Mapping[str, Any]) -> list[Node]:
    """The nodes that are up or, if that is more, those that the autoscaler's `config` allows."""
    alive = [node_of(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    return max(alive, nodes_allowed(config), key=_size)


def require_shared(place: Location, fix: str, *, write: bool) -> None:
    """Refuse a folder that other nodes can't write or, unless `write`, a file they can't read."""
    shown = place if write else place.parent
    here = ray.get_runtime_context().get_node_id()
    if place.is_local and _on_own_disk(place) and _adds_machines():
        raise UserError(f"{shown} is on this node's own disk, which new nodes won't see. {fix}")
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if not others:
        return
    probe = place / f".{uuid.uuid4().hex}{UNFINISHED}" if write else place
    if write:
        probe.write_text("")
    try:
        task = ray.remote(num_cpus=0)(_trouble_with)
        asked = [
            task.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            ).remote(probe, write)
            for node in others
        ]
        for node, trouble in zip(others, ray.get(asked), strict=True):
            if trouble:
                address = node["NodeManagerAddress"]
                raise UserError(f"The node at {address} can't use {shown}: {trouble}. {fix}")
    finally:
        if write:
            probe.remove()


def start_data_actors_here() -> None:
    """Run a tiny dataset, because Ray Data's own actors stay on the node that first runs one.

    On a GPU node they would keep it from ever being idle, and so from going away.
    """
    rows = ray.data.from_items([{"row": 0}])
    rows.map_batches(lambda batch: batch, batch_size=None, num_cpus=0).take_all()


def _adds_machines() -> bool:
    return len(nodes_allowed(autoscaler_config() or {})) > 1 and not in_fake_cluster()


def _size(nodes: list[Node]) -> tuple[int, int]:
    return sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)


def _on_own_disk(place: Location) -> bool:
    path = Path(place.path).resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype in OWN_DISKS


def _trouble_with(probe: Location, write: bool) -> str:
    try:
        if not probe.exists():
            return "it doesn't see what this node has there"
        if write:
            probe.write_text("")
    except OSError as error:
        return str(error)
    return ""
