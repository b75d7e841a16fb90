"""The two Ray Data streams: a split's code, and a training run's windows.

Reading and cutting reserve no CPU, so they run even when trials have reserved every one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import DataContext, Dataset, ExecutionResources, TaskPoolStrategy
from ray.data.context import ShuffleStrategy

from codeprint.corpus.plan import Plan, Step
from codeprint.corpus.splits import Split

LOOK_AHEAD_BYTES = 256 << 20


@contextmanager
def _context(**settings: Any) -> Iterator[DataContext]:
    """Settings for the datasets made in the block, and for no others."""
    before = DataContext.get_current()
    context = before.copy()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    for name, value in settings.items():
        setattr(context, name, value)
    DataContext._set_current(context)
    try:
        yield context
    finally:
        DataContext._set_current(before)


def _numbers(count: int) -> Dataset:
    """A block each. Unlike `range` and `from_arrow`, this runs no task that needs a CPU."""
    return ray.data.from_items([{"number": i} for i in range(count)], override_num_blocks=count)


def code_stream(split: Split, block_bytes: int) -> Dataset:
    """Columns `row` and `code`, in order. One task reads, on this node, where the files are."""
    rows, column = split.rows, split.code_column

    def read(_: pa.Table) -> Iterator[pa.Table]:
        start = 0
        for code in rows.read(column):
            yield pa.table({"row": np.arange(start, start + len(code)), "code": code})
            start += len(code)

    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    shuffle = ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
    with _context(target_max_block_size=block_bytes, shuffle_strategy=shuffle):
        return _numbers(1).map_batches(
            read, batch_format="pyarrow", num_cpus=0, label_selector=here
        )


def step_stream(plan: Plan, first_step: int) -> Iterator[Step]:
    """The first worker streams the windows and passes them on, so each shard is read once."""
    from codeprint.training import team  # It imports torch, which a driver doesn't need.

    stretches = plan.stretches(first_step)
    tables = _window_tables(plan, stretches)
    for _ in stretches:
        yield from plan.steps_in(team.from_leader(lambda: next(tables)))


def _window_tables(plan: Plan, stretches: list[range]) -> Iterator[pa.Table]:
    def cut(numbers: pa.Table) -> pa.Table:
        return pa.concat_tables(plan.cut(stretches[i]) for i in numbers["number"].to_pylist())

    with _context(target_max_block_size=None) as context:  # A stretch stays one block.
        limits = ExecutionResources.for_limits(object_store_memory=LOOK_AHEAD_BYTES)
        context.execution_options.resource_limits = limits
        windows = _numbers(len(stretches)).map_batches(
            cut, batch_format="pyarrow", num_cpus=0, compute=TaskPoolStrategy(size=1)
        )
    yield from windows.iter_batches(batch_size=None, batch_format="pyarrow")
