"""Tokenises a corpus once for each tokenizer, into the cache that all training shares."""

import logging

import numpy as np
import pyarrow as pa

from codeprint.arrays import Ints
from codeprint.corpus.sampling import SHARD_ROWS
from codeprint.corpus.sources import Corpus
from codeprint.corpus.splits import Split
from codeprint.corpus.tokens.cache import TokenCache
from codeprint.corpus.tokens.tokenizer import CodeTokenizer, Tokenisation
from codeprint.execution import runtime
from codeprint.execution.failures import failing_as
from codeprint.storage import cache_root
from codeprint.training.job import TokenisedCorpus

log = logging.getLogger(__name__)
BLOCK_BYTES = 8 << 20


def tokenised(corpus: Corpus, tokenisation: Tokenisation) -> TokenisedCorpus:
    """From the cache, if it is there and whole."""

    def cached(name: str, split: Split, *, shuffled: bool) -> TokenCache:
        content = f"{name} {split.digest} {corpus.labels.values}"
        cache = TokenCache.under(cache_root(), content, tokenisation.tokenizer)
        if not cache.is_complete():
            runtime.start()
            log.info(f"Tokenising {len(split):,} {name} rows for {tokenisation.backbone}")
            order = np.arange(len(split))
            if shuffled:
                order = np.random.default_rng(0).permutation(len(split))
            _write_shards(split, np.argsort(order), tokenisation.tokenizer, cache)
            cache.complete(corpus.classes(split)[order])
        return cache

    # Training rows are shuffled once, so that any few shards are a fair sample.
    train = cached("train", corpus.train, shuffled=True)
    validation = cached("validation", corpus.validation, shuffled=False)
    return TokenisedCorpus(tokenisation, corpus.labels, train, validation, corpus.fingerprint)


def _write_shards(
    split: Split, positions: Ints, tokenizer: CodeTokenizer, cache: TokenCache
) -> None:
    """Row i goes to `positions[i]` in the cache."""
    from codeprint.execution.streams import (
        TASK_RETRIES,
        TASKS,
        RayStreams,
        require_all_rows,
        with_positions,
    )

    def tokenise(block: pa.Table) -> pa.Table:
        position = block["position"].to_numpy()
        # With wide ids a block would grow and be split, and a shuffle costs the square of the
        # number of blocks.
        tokens = tokenizer(block["code"].to_pylist()).cast(tokenizer.narrowest_type())
        return pa.table({"shard": position // SHARD_ROWS, "position": position, "tokens": tokens})

    def write(shard: pa.Table) -> pa.Table:
        tokens = shard.sort_by("position")["tokens"].cast(pa.list_(pa.int32()))
        cache.write_shard(shard["shard"][0].as_py(), tokens)
        return pa.table({"rows": [len(shard)]})

    with failing_as("Tokenising"):
        code = with_positions(RayStreams().code(split, BLOCK_BYTES), positions)
        shards = code.map_batches(tokenise, **TASKS).groupby("shard")
        written = shards.map_groups(
            write, batch_format="pyarrow", max_retries=TASK_RETRIES
        ).take_all()
    require_all_rows(split, sum(shard["rows"] for shard in written))
