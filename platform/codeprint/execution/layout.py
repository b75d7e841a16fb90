"""How the CPUs and GPUs at hand are shared among runs and their workers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from codeprint.config import Resources
from codeprint.errors import UserError

MIN_ROWS_PER_GPU = 16  # With fewer in a step, a GPU mostly waits for the others.
MAX_CPU_RUNS = 4  # Each holds a model and its optimiser in memory.


class Node(NamedTuple):
    cpus: int
    gpus: int = 0


@dataclass(frozen=True)
class Layout:
    parallel: int  # How many runs go at a time.
    workers: int  # How many workers each run has.
    gpu: bool  # Whether each worker has a GPU.
    cpus: float  # How many CPUs each worker has.

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def needs(self) -> dict[str, float]:
        """The resources that Ray reserves for one worker."""
        return {"CPU": self.cpus} | ({"GPU": 1} if self.gpu else {})

    def __str__(self) -> str:
        each = "1 GPU" if self.gpu else f"{self.cpus:g} CPU"
        return f"{self.parallel} at a time, each on {self.workers} × {each}"


def node_of(resources: Mapping[str, float]) -> Node:
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def nodes_allowed(config: Mapping[str, Any]) -> list[Node]:
    """The head, and the largest workers that a cluster file allows."""
    if not config:
        return []
    node_types = dict(config["available_node_types"])
    head = node_of(node_types.pop(config["head_node_type"])["resources"])
    max_workers = config["max_workers"]
    workers = []
    for node_type in node_types.values():
        workers += [node_of(node_type["resources"])] * node_type.get("max_workers", max_workers)
    workers.sort(key=lambda node: (node.gpus, node.cpus), reverse=True)
    return [head, *workers[:max_workers]]


def lay_out(nodes: Sequence[Node], resources: Resources, runs: int, batch: int = 0) -> Layout:
    """Runs go side by side. If their `batch` size is given, they also share out any spare GPUs."""
    gpus = sum(node.gpus for node in nodes) if resources.gpus is None else resources.gpus
    if gpus:
        return _lay_out_on_gpus(nodes, gpus, resources, runs, batch)
    return _lay_out_on_cpus(nodes, resources, runs)


def _lay_out_on_gpus(
    nodes: Sequence[Node], gpus: int, resources: Resources, runs: int, batch: int
) -> Layout:
    wanted_at_once = resources.parallel or runs
    useful_workers = min(gpus // wanted_at_once, batch // MIN_ROWS_PER_GPU)
    workers = resources.workers or max(1, useful_workers)
    if workers > gpus:
        raise UserError(f"resources.workers={workers} needs {workers} GPUs, not {gpus}.")
    parallel = min(wanted_at_once, runs, gpus // workers)
    # A worker that took more CPUs than this would leave some GPU of its node without any.
    cpus_per_gpu = min((node.cpus / node.gpus for node in nodes if node.gpus), default=1)
    return Layout(parallel, workers, gpu=True, cpus=_round_for_ray(cpus_per_gpu))


def _lay_out_on_cpus(nodes: Sequence[Node], resources: Resources, runs: int) -> Layout:
    cpus = sum(node.cpus for node in nodes)
    if not cpus:
        raise UserError("The cluster has no CPU or GPU to run on. Set resources.gpus.")
    workers = resources.workers or 1
    # A few runs all start at once, even on fewer cores, so that none is left to finish alone.
    default_parallel = runs if runs < MAX_CPU_RUNS else max(1, min(cpus // workers, MAX_CPU_RUNS))
    parallel = min(resources.parallel or default_parallel, runs)
    # A node that holds k workers gives each cpus / k. The n-th largest of all these shares is the
    # largest that n workers can each have.
    all_workers = parallel * workers
    shares = [node.cpus / k for node in nodes for k in range(1, all_workers + 1)]
    share = sorted(shares, reverse=True)[all_workers - 1]
    return Layout(parallel, workers, gpu=False, cpus=_round_for_ray(share))


def _round_for_ray(cpus: float) -> float:
    """Ray reserves a whole number of CPUs, or a fraction of one."""
    return math.floor(cpus) if cpus >= 1 else math.floor(cpus * 100) / 100
