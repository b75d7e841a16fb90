"""Where the windows of a row start.

`tokens_in_window` is the most tokens of code that a window holds: its size less its special tokens.
"""

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int32]


def sliding_starts(length: int, tokens_in_window: int, stride: int, limit: int) -> list[int]:
    """Starts `stride` apart until a window reaches the end, so the last one may be short.

    A stride above `tokens_in_window` would skip tokens, so it is lowered to that. A row that needs
    more than `limit` windows gets that many, spread evenly from its first token to its last. A
    limit of 1 is plain truncation.
    """
    stride = min(stride, tokens_in_window)
    overhang = max(length - tokens_in_window, 0)
    starts = range(0, overhang + stride, stride)
    if len(starts) <= limit:
        return list(starts)
    return [overhang * i // max(limit - 1, 1) for i in range(limit)]


def random_offsets(seed: int, epoch: int, rows: int) -> NDArray[np.float64]:
    """For each row, how far along it this epoch's window lies, in [0, 1)."""
    return np.random.default_rng([seed, epoch, 1]).random(rows)


def window_at(tokens: Tokens, tokens_in_window: int, offset: float) -> Tokens:
    """The full window that lies `offset` of the way along. Every start is equally likely."""
    start = int(offset * (max(len(tokens) - tokens_in_window, 0) + 1))
    return tokens[start : start + tokens_in_window]
