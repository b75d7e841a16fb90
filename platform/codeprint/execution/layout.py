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
    parallel: int  # Runs at a time.
    workers: int  # In each run.
    gpu: bool  # Whether each worker has one.
    cpus: float  # For each worker.

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def needs(self) -> dict[str, float]:
        """One worker's, as Ray's resources."""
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
    kinds, limit = dict(config["available_node_types"]), config["max_workers"]
    head = node_of(kinds.pop(config["head_node_type"])["resources"])
    workers = [
        node_of(kind["resources"])
        for kind in kinds.values()
        for _ in range(kind.get("max_workers", limit))
    ]
    return [head, *sorted(workers, key=lambda node: (node.gpus, node.cpus), reverse=True)[:limit]]


def lay_out(nodes: Sequence[Node], resources: Resources, runs: int, batch: int = 0) -> Layout:
    """Runs go side by side. Given their `batch`, they also spread over the GPUs that are left."""
    gpus = sum(node.gpus for node in nodes) if resources.gpus is None else resources.gpus
    if gpus:
        spread = min(gpus // (resources.parallel or runs), batch // MIN_ROWS_PER_GPU)
        workers = resources.workers or max(1, spread)
        if workers > gpus:
            raise UserError(f"resources.workers={workers} needs {workers} GPUs, not {gpus}.")
        parallel = min(resources.parallel or runs, runs, gpus // workers)
        # No more than a GPU's part of its node, so that the node's other GPUs stay usable.
        share = min((node.cpus / node.gpus for node in nodes if node.gpus), default=1)
    else:
        cpus = sum(node.cpus for node in nodes)
        if not cpus:
            raise UserError("The cluster has no CPU or GPU to run on. Set resources.gpus.")
        workers = resources.workers or 1
        # A few runs share the cores, rather than leave one to finish alone.
        fitting = runs if runs < MAX_CPU_RUNS else max(1, min(cpus // workers, MAX_CPU_RUNS))
        parallel = min(resources.parallel or fitting, runs)
        # The largest share of which the nodes hold one for every worker.
        shares = [node.cpus / k for node in nodes for k in range(1, parallel * workers + 1)]
        share = sorted(shares, reverse=True)[parallel * workers - 1]
    # Ray takes whole CPUs or a part of one.
    share = math.floor(share) if share >= 1 else math.floor(share * 100) / 100
    return Layout(parallel, workers, gpus > 0, share)
