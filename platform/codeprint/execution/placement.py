"""Finds the CPUs and GPUs at hand, and lays runs out on them."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib import import_module

from codeprint.config import Resources
from codeprint.errors import UserError
from codeprint.execution import ray_internals, runtime
from codeprint.execution.layout import MAX_CPU_RUNS, Layout, Node, lay_out, node_of
from codeprint.members.interface import Member

log = logging.getLogger(__name__)


def place(resources: Resources, runs: int, batch: int = 0) -> Layout:
    """`lay_out` on the nodes at hand. It joins a cluster to ask, but starts no private Ray."""
    nodes = [_this_machine(resources)] if runtime.is_private() else _cluster_nodes(resources)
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


def _this_machine(resources: Resources) -> Node:
    """A GPU that torch can't use is refused if it was asked for, and otherwise left out."""
    if runtime.is_callers():
        import ray

        cpus, gpus = node_of(ray.cluster_resources())
    else:
        cpus = runtime.local_cpus()
        gpus = 0 if resources.gpus == 0 else import_module("torch").cuda.device_count()
    if (resources.gpus or 0) > gpus:
        raise UserError(
            f"resources.gpus={resources.gpus}, but there are {gpus} GPUs. Ask for fewer."
        )
    if resources.gpus == 0 or gpus == 0:
        return Node(cpus)

    from codeprint.nn.gpu_check import gpu_problem

    problem = gpu_problem()
    if not problem:
        return Node(cpus, gpus)
    if resources.gpus:
        raise UserError(f"{problem} To run on CPUs, set resources.gpus=0.")
    _warn_once(f"Running on CPUs, because {problem}")
    return Node(cpus)


def _cluster_nodes(resources: Resources) -> list[Node]:
    runtime.start()
    from codeprint.execution import cluster

    config = ray_internals.autoscaler_config()
    nodes = cluster.largest_size(config or {})
    gpus = sum(node.gpus for node in nodes)
    if config is not None and (resources.gpus or 0) > gpus:
        raise UserError(
            f"resources.gpus={resources.gpus}, but there are {gpus} GPUs, counting those that the "
            "cluster can add. Ask for fewer, or raise max_workers in the cluster's file."
        )
    if config is None and resources.gpus is None and len(nodes) == 1 and not gpus:
        raise UserError(
            "The cluster has only a head with no GPU, and what it can add is not known here. Set "
            "resources.gpus to the number to wait for, or to 0 to run on CPUs."
        )
    uses_gpus = gpus > 0 if resources.gpus is None else resources.gpus > 0
    if uses_gpus:
        return nodes
    return list(cluster.nodes_for_cpu_work().values()) or nodes


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
