"""Finds the CPUs and GPUs at hand, and lays runs out on them."""

from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module

from codeprint.config import Resources
from codeprint.errors import UserError
from codeprint.execution import ray_internals, runtime
from codeprint.execution.layout import MAX_CPU_RUNS, Layout, Node, lay_out
from codeprint.members.interface import Member


def place(resources: Resources, runs: int, batch: int = 0) -> Layout:
    """`lay_out` on the nodes at hand. It joins a cluster to ask, but starts no private Ray."""
    private = runtime.is_private()
    if private and not runtime.is_running():
        gpus = 0 if resources.gpus == 0 else import_module("torch").cuda.device_count()
        nodes, limit_is_known = [Node(runtime.local_cpus(), gpus)], True
    else:
        runtime.start()
        from codeprint.execution import cluster

        config = ray_internals.autoscaler_config()
        nodes, limit_is_known = cluster.largest_size(config or {}), private or config is not None

    gpus = sum(node.gpus for node in nodes)
    if limit_is_known and (resources.gpus or 0) > gpus:
        shortage = f"resources.gpus={resources.gpus}, but there are {gpus} GPUs"
        if private:
            raise UserError(f"{shortage}. Ask for fewer.")
        raise UserError(
            f"{shortage}, counting those that the cluster can add. Ask for fewer, or raise "
            "max_workers in the cluster's file."
        )
    lone_head = len(nodes) == 1 and not gpus
    if lone_head and not limit_is_known and resources.gpus is None:
        raise UserError(
            "The cluster has only a head with no GPU, and what it can add is not known here. Set "
            "resources.gpus to the number to wait for, or to 0 to run on CPUs."
        )
    return lay_out(nodes, resources, runs, batch)


def place_members(members: Iterable[Member], resources: Resources) -> Layout:
    """The layout of those that train on workers. Light members are fitted on the driver."""
    on_workers = [member for member in members if member.uses_gpu]
    if not on_workers:
        return place(replace(resources, gpus=0, workers=1), 1)
    batch = min(filter(None, (member.data_parallel_batch for member in on_workers)), default=0)
    return place(resources, len(on_workers), batch)


def place_trials(member: Member, resources: Resources, trials: int) -> Layout:
    if not member.uses_gpu:
        resources = replace(resources, gpus=0)
    if not member.data_parallel_batch:
        resources = replace(resources, workers=1)
    # A small budget is laid out as a larger one is, since a search may be extended.
    return place(resources, max(trials, MAX_CPU_RUNS))
