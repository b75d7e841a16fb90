"""Fits a light member one shard at a time, so its memory doesn't grow with the corpus."""

import math

import numpy as np

from codeprint.corpus.sampling import Ints
from codeprint.model.light.kinds import Kind, Raw
from codeprint.model.light.source import MAX_CHARACTERS
from codeprint.model.store import Arrays

SHARD_ROWS, SHARD_CHARACTERS = 16_384, 16 << 20


def shard_size(lengths: Ints) -> int:
    """Rows in each of the fewest equal shards that fit in memory."""
    characters = np.minimum(lengths, MAX_CHARACTERS).sum()
    shards = math.ceil(max(len(lengths) / SHARD_ROWS, characters / SHARD_CHARACTERS))
    return math.ceil(len(lengths) / shards)


class LightLearner:
    """Give it shards that are each a fair sample. The first also sets the basis."""

    def __init__(self, kind: Kind, class_counts: Ints) -> None:
        self.kind, self.shards = kind, 0
        self.arrays: Arrays = {"shares": class_counts / class_counts.sum()}

    def learn(self, raw: Raw, classes: Ints) -> None:
        kind, arrays = self.kind, self.arrays
        if not self.shards:
            arrays |= kind.basis(raw, classes)
        matrix = kind.matrix(arrays, raw)
        if not self.shards:
            self.latest = np.zeros((matrix.shape[1], len(arrays["shares"])), np.float32)
            arrays["weights"] = self.latest.copy()
        start = self.latest * kind.incremental
        targets = np.eye(len(arrays["shares"]))[classes] - arrays["shares"] - matrix @ start
        self.latest = start + kind.solve(arrays, matrix, targets, raw).astype(np.float32)
        # The mean of the weights after each shard, with the nth counted n times.
        self.shards += 1
        arrays["weights"] += (self.latest - arrays["weights"]) * (2 / (self.shards + 1))
