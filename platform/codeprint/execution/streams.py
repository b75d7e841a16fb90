"""The Ray Data streams: a split's code, its features, and a training run's windows.

Reading code and cutting windows reserve no CPU, so they run even when trials hold every one.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import DataContext, Dataset, ExecutionResources, TaskPoolStrategy
from ray.data.context import ShuffleStrategy

from codeprint.arrays import Ints
from codeprint.corpus.splits import Split
from codeprint.errors import RunError
from codeprint.execution.cluster import cpu_work_selector
from codeprint.execution.failures import failing_as
from codeprint.execution.runtime import this_node
from codeprint.execution.throttle import Throttle
from codeprint.training.plan import Plan, Step

log = logging.getLogger(__name__)
WINDOWS_AHEAD_BYTES = 256 << 20
FEATURES_AHEAD_BYTES, FEATURES_BLOCK_BYTES = 512 << 20, 2 << 20
WHOLE_BLOCKS: dict[str, Any] = {"batch_size": None, "batch_format": "pyarrow"}
TASK_RETRIES = 3  # Ray's default would retry for ever a block that kills its worker.
TASKS: dict[str, Any] = WHOLE_BLOCKS | {"max_retries": TASK_RETRIES}


@dataclass(frozen=True)
class RayStreams:
    """The `Streams` that members are fitted on. Make it on the driver's node: the data is there."""

    reader_node: dict[str, str] = field(default_factory=this_node)
    worker_nodes: dict[str, str] = field(default_factory=cpu_work_selector)  # For the other tasks.

    def code(self, split: Split, block_bytes: int) -> Dataset:
        """The columns `row` and `code`, in order. One task reads them all."""
        rows, column = split.rows, split.code_column

        def read(_: pa.Table) -> Iterator[pa.Table]:
            start = 0
            for code in rows.read(column):
                yield pa.table({"row": np.arange(start, start + len(code)), "code": code})
                start += len(code)

        return _numbers(1, block_bytes, self.worker_nodes).map_batches(
            read, num_cpus=0, label_selector=self.reader_node, **TASKS
        )

    def features(
        self,
        split: Split,
        extract: Callable[[list[str]], Mapping[str, pa.Array]],
        shard_rows: int,
        positions: Ints | None = None,
    ) -> Iterator[pa.Table]:
        def add_features(block: pa.Table) -> pa.Table:
            return pa.table({"row": block["row"], **extract(block["code"].to_pylist())})

        done, printing = 0, Throttle()
        with failing_as("Reading features"):
            code = self.code(split, FEATURES_BLOCK_BYTES)
            if positions is not None:
                code = with_positions(code, positions).sort("position")
            features = code.map_batches(add_features, **TASKS)
            limit_memory(features, FEATURES_AHEAD_BYTES)
            for shard in features.iter_batches(
                batch_size=shard_rows, batch_format="pyarrow", prefetch_batches=0
            ):
                yield shard
                done += len(shard)
                if done < len(split) and printing.is_due():
                    log.info(f"Read the features of {done:,} of {len(split):,} rows")
        require_all_rows(split, done)

    def steps(self, plan: Plan, first_step: int) -> Iterator[Step]:
        """The main worker streams the windows and passes them on, so each shard is read once."""
        from codeprint.training import distributed  # It imports torch, which a driver doesn't need.

        chunks = plan.chunks(first_step)
        tables = _window_tables(plan, chunks)
        for _ in chunks:
            yield from plan.steps_in(distributed.on_main_worker(lambda: next(tables)))


def with_positions(rows: Dataset, positions: Ints) -> Dataset:
    """Adds the column `position`, which is `positions[row]`."""
    shared = ray.put(positions)

    def add_position(block: pa.Table) -> pa.Table:
        return block.append_column("position", [ray.get(shared)[block["row"].to_numpy()]])

    return rows.map_batches(add_position, **TASKS)


def limit_memory(dataset: Dataset, size: int) -> None:
    """Reading is far quicker than what follows it, and would otherwise fill the object store."""
    limits = ExecutionResources.for_limits(object_store_memory=size)
    dataset.context.execution_options.resource_limits = limits


def require_all_rows(split: Split, rows_seen: int) -> None:
    if rows_seen != len(split):
        raise RunError(f"{split.rows} changed while it was being read.")


def _window_tables(plan: Plan, chunks: list[range]) -> Iterator[pa.Table]:
    def cut(numbers: pa.Table) -> pa.Table:
        return pa.concat_tables(plan.cut(chunks[i]) for i in numbers["number"].to_pylist())

    numbers = _numbers(len(chunks), None, this_node())  # Each chunk stays one block.
    windows = numbers.map_batches(cut, num_cpus=0, compute=TaskPoolStrategy(size=1), **TASKS)
    limit_memory(windows, WINDOWS_AHEAD_BYTES)
    yield from windows.iter_batches(**WHOLE_BLOCKS)


def _numbers(count: int, block_bytes: int | None, nodes: dict[str, str]) -> Dataset:
    """A block for each number. What is derived from it keeps its order and this size of block.

    Every task and actor that works on it, those of a shuffle too, runs on `nodes`. Unlike `range`
    and `from_arrow`, `from_items` runs no task that needs a CPU.
    """
    context = DataContext.get_current().copy()
    context.execution_options.preserve_order = True
    context.execution_options.label_selector = nodes or None
    context.execution_no_progress_timeout_s = -1  # It may wait for GPUs, or for slow training.
    context.raise_original_map_exception = True
    context.enable_progress_bars = False
    context.target_max_block_size = block_bytes
    context.shuffle_strategy = ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
    with DataContext.current(context):
        return ray.data.from_items([{"number": i} for i in range(count)], override_num_blocks=count)
