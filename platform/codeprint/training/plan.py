"""A whole training run as numbered steps. Resuming is starting from a later number."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from codeprint.arrays import Ints, as_column, as_rows
from codeprint.config import TransformerSettings
from codeprint.corpus.sampling import SHARD_ROWS, SPAN_SHARDS, epoch_order
from codeprint.corpus.tokens.cache import TokenCache
from codeprint.corpus.tokens.windows import Tokens, random_offsets, window_at


@dataclass(frozen=True)
class Step:
    """One global batch: a window of each row, and the rows' classes."""

    windows: list[Tokens]
    classes: Ints


@dataclass(frozen=True)
class Plan:
    cache: TokenCache
    settings: TransformerSettings
    tokens_in_window: int

    @cached_property
    def classes(self) -> Ints:
        return self.cache.classes()

    @cached_property
    def epoch_steps(self) -> int:
        return math.ceil(len(self._order(0)) / self.settings.train.batch)

    @property
    def total_steps(self) -> int:
        return self.epoch_steps * self.settings.train.epochs

    def class_counts(self) -> tuple[Ints, Ints]:
        """Each class's rows in an epoch: with all sampling but thinning, and with thinning too."""
        unthinned = epoch_order(self.classes, replace(self.settings.sampling, thin_to=None), 0, 0)
        return np.bincount(self.classes[unthinned]), np.bincount(self.classes[self._order(0)])

    def chunks(self, first_step: int) -> list[range]:
        """The remaining steps, cut into chunks that each lie in one epoch and fit in memory."""
        size = max(1, SHARD_ROWS * SPAN_SHARDS // self.settings.train.batch)
        chunks = []
        for epoch_start in range(0, self.total_steps, self.epoch_steps):
            epoch_end = epoch_start + self.epoch_steps
            for start in range(max(first_step, epoch_start), epoch_end, size):
                chunks.append(range(start, min(start + size, epoch_end)))
        return chunks

    def cut(self, chunk: range) -> pa.Table:
        """The windows of a chunk of steps, in training order."""
        train = self.settings.train
        epoch, first = divmod(chunk.start, self.epoch_steps)
        rows = self._order(epoch)[first * train.batch : (first + len(chunk)) * train.batch]
        offsets = random_offsets(train.seed, epoch, len(self.classes))[rows]
        if self.settings.windows.train == "first":
            offsets[:] = 0
        windows = [np.zeros(0, np.int32)] * len(rows)
        for indices, tokens in self.cache.read(rows):
            for index, row in zip(indices.tolist(), tokens, strict=True):
                windows[index] = window_at(row, self.tokens_in_window, offsets[index])
        return pa.table({"window": as_column(windows), "class": self.classes[rows]})

    def steps_in(self, chunk: pa.Table) -> Iterator[Step]:
        windows = as_rows(chunk["window"])
        classes = chunk["class"].to_numpy()
        batch = self.settings.train.batch
        for start in range(0, len(windows), batch):
            yield Step(windows[start : start + batch], classes[start : start + batch])

    def steps(self, first_step: int) -> Iterator[Step]:
        """The remaining steps, cut in this process."""
        for chunk in self.chunks(first_step):
            yield from self.steps_in(self.cut(chunk))

    def _order(self, epoch: int) -> Ints:
        return epoch_order(self.classes, self.settings.sampling, self.settings.train.seed, epoch)
