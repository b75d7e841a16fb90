"""Scores every row of a split, with Ray Data actors that each load the model once."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from codeprint.config import Resources
from codeprint.corpus.splits import Split
from codeprint.ensembles.model import SavedModel
from codeprint.errors import RunError
from codeprint.execution import runtime
from codeprint.execution.failures import failing_as
from codeprint.execution.layout import Layout
from codeprint.execution.placement import place
from codeprint.execution.throttle import Throttle
from codeprint.execution.workers import init_worker
from codeprint.formats import MANIFEST
from codeprint.inference.detector import Detector

log = logging.getLogger(__name__)
CPU_BLOCK_BYTES, GPU_BLOCK_BYTES = 128 << 10, 4 << 20
IN_PROCESS_BYTES = 2 << 20  # Below this, actors would not make up for the time they take to start.
IN_FLIGHT_BYTES = 256 << 20


def place_actors(model: SavedModel, split: Split, resources: Resources) -> Layout:
    """Each run of the layout is one actor. There are no more of them than blocks of code."""
    gpus = resources.gpus if model.uses_gpu else 0
    actors = replace(resources, gpus=gpus, workers=1, parallel=resources.workers)
    size = split.lengths.sum() + 1
    layout = place(actors, math.ceil(size / CPU_BLOCK_BYTES))
    if layout.gpu:
        return replace(layout, parallel=min(layout.parallel, math.ceil(size / GPU_BLOCK_BYTES)))
    return layout


def predictions(model: SavedModel, split: Split, resources: Resources) -> Iterator[pa.Table]:
    """The rows of `split` in order, with the columns of `Detector.predict`."""
    log.info(f"Predicting {len(split):,} rows")
    layout = place_actors(model, split, resources)
    in_process = split.lengths.sum() < IN_PROCESS_BYTES and runtime.is_private()
    score = _score_in_process if in_process else _score_on_actors
    done, printing = 0, Throttle()
    for table in score(model, split, resources, layout):
        if not np.array_equal(table["row"], np.arange(done, done + len(table))):
            raise RunError(f"Predictions after row {done} arrived out of order.")
        yield table.drop_columns("row")
        done += len(table)
        if printing.is_due():
            log.info(f"Predicted {done:,} of {len(split):,} rows")
    if done != len(split):
        raise RunError(f"{split.rows} changed while it was being read.")


def with_ids(tables: Iterable[pa.Table], split: Split) -> Iterator[pa.Table]:
    """Puts the split's ids before the columns of its predictions."""
    done = 0
    for table in tables:
        yield table.add_column(0, split.id_column, split.ids[done : done + len(table)])
        done += len(table)
    if done != len(split):
        raise RunError(
            f"There are {done:,} predictions for the {len(split):,} rows of {split.rows}."
        )


class BlockScorer:
    def __init__(self, model: SavedModel, resources: Resources, layout: Layout) -> None:
        gpu = model.uses_gpu and init_worker(layout)
        self.detector = Detector(model, resources, gpu=gpu)

    def __call__(self, block: pa.Table) -> pa.Table:
        return self.detector.predict(block["code"].to_pylist()).add_column(0, "row", block["row"])


def _score_in_process(
    model: SavedModel, split: Split, resources: Resources, layout: Layout
) -> Iterator[pa.Table]:
    scorer = BlockScorer(model, resources, replace(layout, cpus=layout.cpus * layout.parallel))
    code = split.rows.column(split.code_column)
    blocks = split.lengths.cumsum() // CPU_BLOCK_BYTES
    for block in np.unique(blocks):
        rows = np.flatnonzero(blocks == block)
        yield scorer(pa.table({"row": rows, "code": code.take(rows)}))


def _score_on_actors(
    model: SavedModel, split: Split, resources: Resources, layout: Layout
) -> Iterator[pa.Table]:
    runtime.start()
    from ray.data import ActorPoolStrategy

    from codeprint.execution.streams import WHOLE_BLOCKS, RayStreams, limit_memory

    for member in model.members.values():
        runtime.require_shared(member.folder / MANIFEST, "Copy the model to", write=False)
    with failing_as("Predicting"):
        if layout.gpu:
            code = RayStreams(worker_nodes={}).code(split, GPU_BLOCK_BYTES)
            # Ray refuses whole blocks on a GPU, so ask for as many rows as an average block has.
            batch_size = math.ceil(GPU_BLOCK_BYTES / (split.lengths.mean() + 1))
        else:
            code = RayStreams().code(split, CPU_BLOCK_BYTES)
            batch_size = None
        scored = code.map_batches(
            BlockScorer,
            fn_constructor_args=(model, resources, layout),
            compute=ActorPoolStrategy(size=layout.parallel),
            num_cpus=layout.cpus,
            num_gpus=int(layout.gpu),
            runtime_env={"env_vars": runtime.EVERYWHERE},  # A caller's own Ray lacks them.
            max_restarts=resources.retries,  # Ray's default would retry a fatal block for ever.
            batch_size=batch_size,
            batch_format="pyarrow",
        )
        limit_memory(scored, IN_FLIGHT_BYTES)
        yield from scored.iter_batches(**WHOLE_BLOCKS)
