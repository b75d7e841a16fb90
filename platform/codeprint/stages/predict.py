"""Scores every row of a file with Ray Data actors, each of which loads the model once."""

import hashlib
import json
import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from codeprint import runtime
from codeprint.config import Resources
from codeprint.corpus.splits import Split, require_unique
from codeprint.errors import RunError, UserError
from codeprint.inference.outputs import check_format, write_predictions
from codeprint.inference.shards import SHARD_ROWS, SHARD_SECONDS, Shards
from codeprint.layout import Layout
from codeprint.model.store import MANIFEST, Logits, SavedModel
from codeprint.stages.folders import digest
from codeprint.stages.watch import PRINT_SECONDS
from codeprint.stages.workers import cause_of, take_seat
from codeprint.storage import Location, runs_root
from codeprint.tracking import Run

log = logging.getLogger(__name__)
CPU_BLOCK_BYTES, GPU_BLOCK_BYTES = 128 << 10, 4 << 20
IN_PROCESS_BYTES = 2 << 20
IN_FLIGHT_BYTES = 256 << 20


def layout_for(split: Split, resources: Resources) -> Layout:
    """One run is one actor here, and there are no more of them than blocks."""
    actors, size = (
        replace(resources, workers=1, parallel=resources.workers),
        split.lengths.sum() + 1,
    )
    layout = runtime.layout(actors, math.ceil(size / CPU_BLOCK_BYTES))
    if layout.gpu:
        return replace(layout, parallel=min(layout.parallel, math.ceil(size / GPU_BLOCK_BYTES)))
    return layout


def predict(
    model: SavedModel,
    split: Split,
    out: str | Location,
    resources: Resources = Resources(),
    parent: Run | None = None,
    *,
    overwrite: bool = False,
) -> Location:
    """Writes one row for each row of `split`, in order."""
    file = Location.of(out)
    check_format(file)
    require_unique(split.ids, split.rows)
    if any(file.is_same(source) for source in split.rows.files) or file.is_folder():
        raise UserError(f"{file} is the input or a folder. Choose another --out.")
    facts = model.identity() | {"input": split.digest, "ids": _checksum(_id_bytes(split))}
    receipt = runs_root() / "cache" / "receipts" / digest(facts, 16)
    done = file.exists() and receipt.exists() and _checksum(file.chunks()) in receipt.read_text()
    if file.exists() and not done and not overwrite:
        raise UserError(f"{file} already exists. Choose another --out, or pass --overwrite.")
    key = f"{parent.key}/{digest({'file': file.name})}" if parent else ""
    job = digest(facts | {"out": file.path}, 16)
    with Run("predict", f"predict {file.name}", key or job, parent) as run:
        run.params(model.identity() | {"input": split.digest[:16], "rows": len(split)})
        if not done:
            shards = Shards(runs_root() / "cache" / f"predictions-{job}")
            _complete(shards, model, split, resources, run)
            write_predictions(file, _with_ids(shards, split))
            earlier = receipt.read_text() if receipt.exists() else ""
            receipt.write_text(f"{earlier}{_checksum(file.chunks())}\n")
            shards.folder.remove()
        run.artifact(file)
    return file


def predictions(model: SavedModel, split: Split, resources: Resources) -> Iterator[pa.Table]:
    """The rows of `split` in order, as its ids and then the columns of `Detector.predict`."""
    return _with_ids(_in_order(model, split, resources), split)


def member_logits(tables: Sequence[pa.Table]) -> dict[str, Logits]:
    logits = pa.concat_tables(tables)["logits"].combine_chunks()
    return {
        member.name: logits.field(member.name).flatten().to_numpy().reshape(len(logits), -1)
        for member in logits.type
    }


class Scorer:
    def __init__(self, model: SavedModel, resources: Resources, layout: Layout) -> None:
        from codeprint.inference.detector import Detector

        gpu, budget = bool(model.encoders) and take_seat(layout), resources.micro_batch_tokens
        self.detector = Detector(model, budget, gpu=gpu, compile=resources.compile)

    def __call__(self, block: pa.Table) -> pa.Table:
        return self.detector.predict(block["code"].to_pylist()).add_column(0, "row", block["row"])


def _complete(
    shards: Shards, model: SavedModel, split: Split, resources: Resources, run: Run
) -> None:
    if kept := shards.rows():
        log.info("Keeping %s rows from an earlier run", f"{kept:,}")
    if kept < len(split):
        rest, started = (
            split.subset(np.arange(kept, len(split))) if kept else split,
            time.monotonic(),
        )
        seconds = min(SHARD_SECONDS, 60 * resources.checkpoint_minutes)
        shards.add(_in_order(model, rest, resources), seconds)
        run.metrics({"rows_per_second": len(rest) / (time.monotonic() - started)})


def _with_ids(tables: Iterable[pa.Table], split: Split) -> Iterator[pa.Table]:
    done = 0
    for table in tables:
        yield table.add_column(0, split.id_column, split.ids[done : done + len(table)])
        done += len(table)
    if done != len(split):
        raise RunError(
            f"There are {done:,} predictions for the {len(split):,} rows of {split.rows}."
        )


def _in_order(model: SavedModel, split: Split, resources: Resources) -> Iterator[pa.Table]:
    done, printed_at = 0, time.monotonic()
    log.info("Predicting %s rows", f"{len(split):,}")
    for table in _scored(model, split, resources):
        if not np.array_equal(table["row"], np.arange(done, done + len(table))):
            raise RunError(f"Predictions after row {done} arrived out of order.")
        yield table.remove_column(0)
        done += len(table)
        if time.monotonic() - printed_at >= PRINT_SECONDS:
            printed_at = time.monotonic()
            log.info("Predicted %s of %s rows", f"{done:,}", f"{len(split):,}")
    if done != len(split):
        raise RunError(f"{split.rows} changed while it was being read.")


def _scored(model: SavedModel, split: Split, resources: Resources) -> Iterator[pa.Table]:
    layout = layout_for(split, resources if model.encoders else replace(resources, gpus=0))
    if split.lengths.sum() < IN_PROCESS_BYTES and runtime.is_embedded():
        # Actors would not make up for the time that they take to start.
        scorer = Scorer(model, resources, replace(layout, cpus=layout.cpus * layout.parallel))
        code = split.rows.column(split.code_column)
        blocks = split.lengths.cumsum() // CPU_BLOCK_BYTES
        for block in np.unique(blocks):
            rows = np.flatnonzero(blocks == block)
            yield scorer(pa.table({"row": rows, "code": code.take(rows)}))
        return
    runtime.start()
    for member in model.members.values():
        runtime.require_shared(member.folder / MANIFEST, "Copy the model to", write=False)
    from ray.data import ActorPoolStrategy, ExecutionResources
    from ray.exceptions import RayError

    from codeprint.stages.streams import code_stream

    scored = code_stream(split, GPU_BLOCK_BYTES if layout.gpu else CPU_BLOCK_BYTES).map_batches(
        Scorer,
        fn_constructor_args=(model, resources, layout),
        compute=ActorPoolStrategy(size=layout.parallel),
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=layout.cpus,
        num_gpus=int(layout.gpu),
        max_restarts=resources.retries,  # Ray's default would retry a fatal block for ever.
    )
    # Reading is far quicker than scoring, and would otherwise fill the object store.
    limits = ExecutionResources.for_limits(object_store_memory=IN_FLIGHT_BYTES)
    scored.context.execution_options.resource_limits = limits
    try:
        yield from scored.iter_batches(batch_size=None, batch_format="pyarrow")
    except RayError as error:
        raise RunError(f"Predicting failed: {cause_of(error)}") from error


def _id_bytes(split: Split) -> Iterator[bytes]:
    yield split.id_column.encode()
    for start in range(0, len(split), SHARD_ROWS):
        yield json.dumps(split.ids[start : start + SHARD_ROWS].to_pylist()).encode()


def _checksum(chunks: Iterable[bytes]) -> str:
    checksum = hashlib.sha256()
    for chunk in chunks:
        checksum.update(chunk)
    return checksum.hexdigest()
