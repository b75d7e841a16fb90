"""Tokenises a corpus once for each tokenizer, into the cache that all training shares."""

import logging
import time
from collections.abc import Iterable
from importlib.metadata import version

import numpy as np
import pyarrow as pa

from codeprint import runtime
from codeprint.config import Member, Recipe
from codeprint.corpus.cache import TokenCache
from codeprint.corpus.sampling import SHARD_ROWS, Ints
from codeprint.corpus.sources import Corpus
from codeprint.corpus.splits import Split
from codeprint.corpus.tokens import CodeTokenizer
from codeprint.errors import RunError
from codeprint.storage import runs_root
from codeprint.tracking import Run
from codeprint.training.job import Prepared

log = logging.getLogger(__name__)
BLOCK_BYTES = 8 << 20


def prepare(recipe: Recipe, corpus: Corpus, parent: Run | None = None) -> dict[str, Prepared]:
    check_members(recipe.members.values())
    with Run("prepare", f"prepare {corpus.name}", parent=parent) as run:
        run.params(describe(corpus))
        started = time.monotonic()
        prepared = {name: tokenised(member, corpus) for name, member in recipe.members.items()}
        run.metrics({"seconds": time.monotonic() - started})
    return prepared


def check_members(members: Iterable[Member]) -> None:
    from codeprint.model.backbones import inspect_backbone

    for member in members:
        inspect_backbone(member)


def describe(corpus: Corpus) -> dict[str, object]:
    rows = {"train_rows": len(corpus.train), "validation_rows": len(corpus.validation)}
    return {"data": {"fingerprint": corpus.fingerprint, "classes": len(corpus.labels), **rows}}


def tokenised(member: Member, corpus: Corpus) -> Prepared:
    """`corpus` as `member` sees it, from the cache if it is there."""
    from codeprint.model.backbones import inspect_backbone

    backbone = inspect_backbone(member)

    def cached(name: str, split: Split, *, shuffled: bool) -> TokenCache:
        content = f"{name} {split.digest} {corpus.labels.values}"
        cache = TokenCache.under(runs_root() / "cache", content, backbone.tokenizer)
        if not cache.is_complete():
            runtime.start()
            log.info(f"Tokenising {len(split):,} {name} rows for {member.encoder.backbone}")
            rng = np.random.default_rng(0)
            order = rng.permutation(len(split)) if shuffled else np.arange(len(split))
            _write_shards(split, np.argsort(order), backbone.tokenizer, cache)
            cache.complete(corpus.classes(split)[order])
        return cache

    # Training rows are shuffled once, so that any few shards are a fair sample.
    train = cached("train", corpus.train, shuffled=True)
    validation = cached("validation", corpus.validation, shuffled=False)
    versions = {name: version(name) for name in ("torch", "transformers")}
    provenance = {"data": corpus.fingerprint, "versions": versions}
    return Prepared(
        backbone.source,
        corpus.labels,
        backbone.tokenizer,
        backbone.frame,
        train,
        validation,
        provenance,
    )


def _write_shards(
    split: Split, positions: Ints, tokenizer: CodeTokenizer, cache: TokenCache
) -> None:
    import ray

    from codeprint.stages.streams import code_stream

    shared = ray.put(positions)

    def tokenise(block: pa.Table) -> pa.Table:
        places = ray.get(shared)[block["row"].to_numpy()]
        # Blocks that grew would be split in two, and a shuffle's cost is the square of their count.
        tokens = tokenizer(block["code"].to_pylist()).cast(tokenizer.narrowest_type())
        return pa.table({"shard": places // SHARD_ROWS, "position": places, "tokens": tokens})

    def write(shard: pa.Table) -> pa.Table:
        tokens = shard.sort_by("position")["tokens"].cast(pa.list_(pa.int32()))
        cache.write_shard(shard["shard"][0].as_py(), tokens)
        return pa.table({"rows": [len(shard)]})

    tokens = code_stream(split, BLOCK_BYTES).map_batches(
        tokenise, batch_size=None, batch_format="pyarrow"
    )
    written = tokens.groupby("shard").map_groups(write, batch_format="pyarrow").take_all()
    if sum(shard["rows"] for shard in written) != len(split):
        raise RunError(f"{split.rows} changed while it was being read.")
