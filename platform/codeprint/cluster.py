"""What a joined cluster has, what it can grow to, and whether its nodes share their storage."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray.experimental import internal_kv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from codeprint.environment import in_fake_cluster
from codeprint.errors import UserError
from codeprint.layout import Node, node_of, nodes_allowed
from codeprint.storage import UNFINISHED, Location

OWN_DISKS = ("ext4", "xfs", "btrfs", "zfs", "overlay", "tmpfs", "apfs")


@dataclass(frozen=True)
class Autoscaler:
    found: bool  # If not, as under KubeRay, nodes may still come from somewhere else.
    config: dict[str, Any]  # Empty for a cluster of a fixed size.

    @classmethod
    def of_cluster(cls) -> "Autoscaler":
        """Ray has no call that tells a job the limits, so read the file that its monitor reads."""
        port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
        for process in psutil.process_iter(["cmdline"]):
            words = process.info["cmdline"] or []
            options = dict(word.partition("=")[::2] for word in words)
            is_monitor = any(word.endswith("/monitor.py") for word in words)
            if is_monitor and options.get("--gcs-address", "").endswith(f":{port}"):
                if not (name := options.get("--autoscaling-config")):
                    return cls(True, {})
                file = Path(process.cwd(), Path(name).expanduser())
                return cls(True, yaml.safe_load(file.read_text()))
        return cls(False, {})

    @property
    def adds_machines(self) -> bool:
        return len(nodes_allowed(self.config)) > 1 and not in_fake_cluster()


def nodes(autoscaler: Autoscaler) -> list[Node]:
    """The cluster at its largest."""
    alive = [node_of(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    return max(alive, nodes_allowed(autoscaler.config), key=_size)


def require_shared(place: Location, fix: str, *, write: bool) -> None:
    """Refuse a folder that other nodes can't write or, unless `write`, a file they can't read."""
    shown, here = place if write else place.parent, ray.get_runtime_context().get_node_id()
    if place.is_local and _on_own_disk(place) and Autoscaler.of_cluster().adds_machines:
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


def keep_helpers_here() -> None:
    """Ray Data's helper actors live for good on the node that first runs a dataset. On a GPU node
    they would keep it from ever being idle, and so from going away."""
    rows = ray.data.from_items([{"row": 0}])
    rows.map_batches(lambda batch: batch, batch_size=None, num_cpus=0).take_all()


def offer_hub_token() -> None:
    """Kept in the head's memory. A runtime environment would show in process lists and logs."""
    from huggingface_hub import get_token

    if token := get_token():
        internal_kv._internal_kv_put(_token_key(), token)


def take_hub_token() -> None:
    if token := internal_kv._internal_kv_get(_token_key()):
        os.environ["HF_TOKEN"] = token.decode()


def withdraw_hub_token() -> None:
    internal_kv._internal_kv_del(_token_key())


def _token_key() -> str:
    return f"codeprint-hub-token-{ray.get_runtime_context().get_job_id()}"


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
