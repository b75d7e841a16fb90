"""Writes a model's prediction for every row of a file. A stopped job keeps what it has scored."""

import logging
import time

import numpy as np

from codeprint.config import Resources
from codeprint.corpus.splits import Split, require_unique
from codeprint.ensembles.model import SavedModel
from codeprint.errors import UserError
from codeprint.execution.predicting import predictions, with_ids
from codeprint.inference.outputs import check_apart_from_input, check_format, write_predictions
from codeprint.inference.resuming import SHARD_SECONDS, Receipts, Shards, prediction_identity
from codeprint.reporting import review
from codeprint.storage import Address, Location, cache_root, digest
from codeprint.tracking import Run

log = logging.getLogger(__name__)


def predict(
    model: SavedModel,
    split: Split,
    out: Address,
    resources: Resources = Resources(),
    parent: Run | None = None,
    *,
    overwrite: bool = False,
) -> Location:
    """Writes one row for each row of `split`, in order."""
    file = Location.of(out)
    check_prediction(split, file)
    identity = prediction_identity(model, split)
    receipts = Receipts.of(identity)
    done = receipts.cover(file)
    if file.exists() and not done and not overwrite:
        raise UserError(f"{file} already exists. Choose another --out, or pass --overwrite.")

    job = digest(identity | {"out": file.path}, 16)
    key = f"{parent.key}/{digest({'file': file.name})}" if parent else job
    with Run("predict", f"predict {file.name}", key, parent) as run:
        run.params(model.identity() | {"input": split.digest[:16], "rows": len(split)})
        if not done:
            shards = Shards(cache_root() / f"predictions-{job}")
            _score_missing_rows(shards, model, split, resources, run)
            write_predictions(file, with_ids(shards, split))
            receipts.add(file)
            shards.folder.remove()
        run.artifact(file)
    return file


def check_prediction(split: Split, out: Address | None) -> None:
    require_unique(split.ids, split.rows)
    if out:
        check_format(Location.of(out))
        check_apart_from_input(Location.of(out), split)


def predict_and_show(
    model: SavedModel,
    split: Split,
    resources: Resources,
    out: Address | None,
    html: Address | None,
    *,
    overwrite: bool,
) -> None:
    """As the command does: write the file or else print a table, and write the page if asked."""
    check_prediction(split, None)  # `predict` checks the file.
    if html:
        review.check_page(Location.of(html), model, split, overwrite=overwrite)
    if out:
        print(predict(model, split, out, resources, overwrite=overwrite))
    if html:
        rows = review.write_page(Location.of(html), model, split, resources)
        if not out:
            review.print_verdicts(split, rows)
        print(Location.of(html))
    elif not out:
        review.check_table(split)
        tables = predictions(model, split, resources)
        review.print_verdicts(split, [row for table in tables for row in table.to_pylist()])


def _score_missing_rows(
    shards: Shards, model: SavedModel, split: Split, resources: Resources, run: Run
) -> None:
    kept = shards.rows()
    if kept:
        log.info(f"Keeping {kept:,} rows from an earlier run")
        split = split.subset(np.arange(kept, len(split)))
    if len(split):
        started = time.monotonic()
        seconds = min(SHARD_SECONDS, 60 * resources.checkpoint_minutes)
        shards.add(predictions(model, split, resources), seconds)
        run.metrics({"rows_per_second": len(split) / (time.monotonic() - started)})
