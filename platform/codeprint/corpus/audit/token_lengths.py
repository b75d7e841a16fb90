"""How long a corpus's rows are in tokens, and how much of them windows leave unread."""

from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from codeprint.arrays import Floats
from codeprint.corpus.splits import Split
from codeprint.corpus.tokens.tokenizer import CodeTokenizer, Tokenisation

SAMPLE_ROWS, SAMPLE_CHARACTERS = 2000, 100_000


def measure_tokens(
    split: Split, tokenisations: Mapping[str, Tokenisation]
) -> dict[str, dict[str, float]]:
    """A summary for each member, from a sample. A very long row is extrapolated from its start."""
    sample = split.sample(SAMPLE_ROWS)
    blocks = [
        pc.utf8_slice_codeunits(cells, 0, SAMPLE_CHARACTERS).to_pylist()
        for cells in sample.rows.read(split.code_column)
    ]
    scale = np.maximum(sample.lengths / SAMPLE_CHARACTERS, 1)
    lengths: dict[CodeTokenizer, Floats] = {}
    for tokenizer in {one.tokenizer for one in tokenisations.values()}:
        counts = [tokenizer(texts).value_lengths() for texts in blocks]
        lengths[tokenizer] = scale * np.concatenate(counts)
    return {name: _summary(lengths[one.tokenizer], one) for name, one in tokenisations.items()}


def _summary(lengths: Floats, tokenisation: Tokenisation) -> dict[str, float]:
    in_one_window = tokenisation.tokens_in_window
    in_all_windows = in_one_window * tokenisation.windows.limit
    total = max(lengths.sum(), 1)
    median, p90, p99 = np.percentile(lengths, [50, 90, 99]).round().astype(int).tolist()
    return {
        "sampled_rows": len(lengths),
        "window": tokenisation.windows.size,
        "median": median,
        "p90": p90,
        "p99": p99,
        "rows_over_window": float((lengths > in_one_window).mean()),
        "tokens_lost_to_truncation": float(np.maximum(lengths - in_one_window, 0).sum() / total),
        "tokens_lost_to_windows": float(np.maximum(lengths - in_all_windows, 0).sum() / total),
    }
