"""Scores every row of a file with Ray Data actors, each of which loads the model once."""

import hashlib
import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from codeprint import runtime
from codeprint.config import Resources
from codeprint.corpus.splits import Split, require_unique
from codeprint.errors import RunError, UserError
from codeprint.inference.outputs import check_format, write_predictions
from codeprint.layout import Layout
from codeprint.model.store import Logits, SavedModel
from codeprint.stages.folders import digest
from codeprint.stages.watch import PRINT_SECONDS
from codeprint.stages.workers import cause_of
from codeprint.storage import Location, runs_root
from codeprint.tracking import Run

log = logging.getLogger(__name__)
CPU_BLOCK_BYTES, GPU_BLOCK_BYTES = 128 << 10, 4 << 20


def layout_for(split: Split, resources: Resources) -> Layout:
    """One run is one actor here."""
    blocks = math.ceil((split.lengths.sum() + 1) / CPU_BLOCK_BYTES)
    actors = replace(resources, workers=1, parallel=resources.workers)
    return runtime.layout(actors, blocks)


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
    ids = hashlib.sha256(repr((split.id_column, split.ids.to_pylist())).encode()).hexdigest()
    facts = model.identity() | {"input": split.digest, "ids": ids}
    receipt = runs_root() / "cache" / "receipts" / digest(facts)
    done = file.exists() and receipt.exists() and _checksum(file) in receipt.read_text()
    if file.exists() and not done and not overwrite:
        raise UserError(f"{file} already exists. Choose another --out, or pass --overwrite.")
    key = f"{parent.key}/{digest({'file': file.name})}" if parent else ""
    with Run("predict", f"predict {file.name}", key, parent) as run:
        run.params(model.identity() | {"input": split.digest[:16], "rows": len(split)})
        if not done:
            started = time.monotonic()
            write_predictions(file, predictions(model, split, resources))
            earlier = receipt.read_text() if receipt.exists() else ""
            receipt.write_text(f"{earlier}{_checksum(file)}\n")
            run.metrics({"rows_per_second": len(split) / (time.monotonic() - started)})
        run.artifact(file)
    return file


def predictions(model: SavedModel, split: Split, resources: Resources) -> Iterator[pa.Table]:
    done, printed_at = 0, time.monotonic()
    log.info("Predicting %s rows", f"{len(split):,}")
    for table in _scored(model, split, resources):
        if not np.array_equal(table["row"], np.arange(done, done + len(table))):
            raise RunError(f"Predictions after row {done} arrived out of order.")
        yield table.set_column(0, split.id_column, split.ids[done : done + len(table)])
        done += len(table)
        if time.monotonic() - printed_at >= PRINT_SECONDS:
            printed_at = time.monotonic()
            log.info("Predicted %s of %s rows", f"{done:,}", f"{len(split):,}")
    if done != len(split):
        raise RunError(f"{split.rows} changed while it was being read.")


def member_logits(tables: Sequence[pa.Table]) -> dict[str, Logits]:
    logits = pa.concat_tables(tables)["logits"].combine_chunks()
    return {
        member.name: logits.field(member.name).flatten().to_numpy().reshape(len(logits), -1)
        for member in logits.type
    }


class Scorer:
    def __init__(self, model: SavedModel, resources: Resources, layout: Layout) -> None:
        import torch

        from codeprint.inference.detector import Detector

        torch.set_num_threads(layout.threads)
        self.detector = Detector(model, resources.micro_batch_tokens, gpu=layout.gpu)

    def __call__(self, block: pa.Table) -> pa.Table:
        return self.detector.predict(block["code"].to_pylist()).add_column(0, "row", block["row"])


def _scored(model: SavedModel, split: Split, resources: Resources) -> Iterator[pa.Table]:
    layout = layout_for(split, resources)
    if split.lengths.sum() < CPU_BLOCK_BYTES and runtime.is_embedded():
        # One block is scored sooner than Ray starts.
        block = {"row": np.arange(len(split)), "code": split.rows.column(split.code_column)}
        yield Scorer(model, resources, layout)(pa.table(block))
        return
    runtime.start()
    from ray.data import ActorPoolStrategy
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
    try:
        yield from scored.iter_batches(batch_size=None, batch_format="pyarrow")
    except RayError as error:
        raise RunError(f"Predicting failed: {cause_of(error)}") from error


def _checksum(file: Location) -> str:
    checksum = hashlib.sha256()
    with file.open() as stream:
        while chunk := stream.read(1 << 20):
            checksum.update(chunk)
    return checksum.hexdigest()
