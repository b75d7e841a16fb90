"""Trains the light members. Ray Data reads every row's features, and the driver fits them."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from codeprint import runtime
from codeprint.corpus.sampling import Ints
from codeprint.corpus.sources import Corpus
from codeprint.corpus.splits import Split
from codeprint.corpus.tokens import as_column, as_rows
from codeprint.errors import RunError
from codeprint.metrics import score_of
from codeprint.model.light.kinds import KINDS, Raw
from codeprint.model.light.source import Source
from codeprint.model.store import VALIDATION, WEIGHTS, SavedLight, write_arrays
from codeprint.stages.watch import PRINT_SECONDS
from codeprint.stages.workers import cause_of
from codeprint.training.light import LightLearner, shard_size

log = logging.getLogger(__name__)
BLOCK_BYTES, LOOK_AHEAD_BYTES = 2 << 20, 512 << 20


def train_light(members: Sequence[SavedLight], corpus: Corpus) -> None:
    """Fit and save `members`, in one pass over the training split and one over validation."""
    runtime.start()
    kinds, classes = [member.kind for member in members], corpus.classes(corpus.train)
    log.info("Training %s", ", ".join(kinds))
    learners = {kind: LightLearner(KINDS[kind], np.bincount(classes)) for kind in kinds}
    shuffled = np.random.default_rng(0).permutation(len(classes))
    for rows, raw in _shards(corpus.train, kinds, shuffled):
        for kind, learner in learners.items():
            learner.learn(raw[kind], classes[rows])

    parts = [
        {kind: KINDS[kind].logits(learners[kind].arrays, raw[kind]) for kind in kinds}
        for _, raw in _shards(corpus.validation, kinds)
    ]
    for member in members:
        logits = np.concatenate([part[member.kind] for part in parts])
        write_arrays(member.folder / WEIGHTS, learners[member.kind].arrays)
        with (member.folder / VALIDATION).create() as stream:
            np.savez(stream, logits=logits)
        member.provenance["macro_f1"] = score_of(
            corpus.classes(corpus.validation), logits.argmax(1)
        )
        member.commit()


def _shards(
    split: Split, kinds: Sequence[str], places: Ints | None = None
) -> Iterator[tuple[Ints, dict[str, Raw]]]:
    """Rows, and each kind's raw values for them. With `places`, row i comes at `places[i]`."""
    import ray

    from codeprint.stages.streams import code_stream

    def read(block: pa.Table) -> pa.Table:
        sources = [Source.of(text) for text in block["code"].to_pylist()]
        raw = {kind: as_column(list(map(KINDS[kind].read, sources))) for kind in kinds}
        return pa.table({"row": block["row"], **raw})

    def place(block: pa.Table) -> pa.Table:
        place_of: Any = ray.get(shared)
        return block.append_column("place", [place_of[block["row"].to_numpy()]])

    texts, shared = code_stream(split, BLOCK_BYTES), ray.put(places)
    if places is not None:  # A file may be sorted by class, and each shard must be a fair sample.
        texts = texts.map_batches(place, batch_size=None, batch_format="pyarrow").sort("place")
    features = texts.map_batches(read, batch_size=None, batch_format="pyarrow")
    limits = ray.data.ExecutionResources.for_limits(object_store_memory=LOOK_AHEAD_BYTES)
    features.context.execution_options.resource_limits = limits
    done, printed_at = 0, time.monotonic()
    for shard in _tables(features, shard_size(split.lengths)):
        yield shard["row"].to_numpy(), {kind: as_rows(shard[kind]) for kind in kinds}
        done += len(shard)
        if time.monotonic() - printed_at >= PRINT_SECONDS and done < len(split):
            printed_at = time.monotonic()
            log.info("%s: %s of %s rows", ", ".join(kinds), f"{done:,}", f"{len(split):,}")
    if done != len(split):
        raise RunError(f"{split.rows} changed while it was being read.")


def _tables(features: Any, rows: int) -> Iterator[pa.Table]:
    from ray.exceptions import RayError

    try:
        yield from features.iter_batches(
            batch_size=rows, batch_format="pyarrow", prefetch_batches=0
        )
    except RayError as error:
        raise RunError(f"Reading features failed: {cause_of(error)}") from error
