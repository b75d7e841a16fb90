"""What `ngrams`, `style` and `habits` share: a linear regression of the classes on features.

It is fitted one shard at a time, so its memory doesn't grow with the corpus. All that it learns is
arrays, which safetensors can hold.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from codeprint.arrays import (
    Arrays,
    Floats,
    Ints,
    Logits,
    as_column,
    as_rows,
    one_hot,
    read_arrays,
    write_arrays,
)
from codeprint.config import Resources
from codeprint.corpus.sources import Corpus
from codeprint.corpus.splits import Split
from codeprint.corpus.text.parsing import ParsedCode
from codeprint.members.interface import (
    WEIGHTS,
    Batch,
    Member,
    SavedMember,
    Scorer,
    Streams,
    save_member,
)
from codeprint.metrics import macro_f1_of
from codeprint.training.history import History
from codeprint.training.job import Job

Features = Sequence[NDArray[Any]]  # One array for each row, as `extract` gives it.
SHARD_ROWS, SHARD_CHARACTERS = 16_384, 16 << 20
SATURATED_CHARACTERS = 1 << 20  # Past this length, a row's features hardly grow.
LOGIT_SCALE = 4  # For a member alone. The learned vote finds its own scale.


@dataclass(frozen=True)
class LinearMember(Member):
    # With more features than a shard has rows, a shard can only correct the weights so far.
    incremental: ClassVar[bool] = False

    @abstractmethod
    def extract(self, code: ParsedCode) -> NDArray[Any]:
        """One row's features."""

    @abstractmethod
    def fit_basis(self, features: Features, classes: Ints) -> Arrays:
        """What `design_matrix` needs, such as a vocabulary or scales, from a sample of rows."""

    @abstractmethod
    def design_matrix(self, basis: Arrays, features: Features) -> Any:
        """[rows, columns], dense or sparse."""

    @abstractmethod
    def solve(self, basis: Arrays, matrix: Any, targets: Floats, features: Features) -> Floats:
        """The weights, [columns, classes]."""

    def logits(self, arrays: Arrays, features: Features) -> Logits:
        # The regression gives each class's probability less its share of the rows. That varies
        # less for a rare class, so it is scaled up.
        excess = self.design_matrix(arrays, features) @ arrays["weights"]
        return (LOGIT_SCALE * excess / arrays["shares"] ** 0.25).astype(np.float32)

    def load(self, saved: SavedMember, resources: Resources, *, gpu: bool) -> Scorer:
        file = saved.folder / WEIGHTS
        with file.reading():
            arrays = read_arrays(file)
            self.logits(arrays, [self.extract(ParsedCode.of(""))])  # Fails if an array is missing.

        def score(batch: Batch) -> Logits:
            rows = batch.parsed(saved.versions.normalisation)
            return self.logits(arrays, [self.extract(code) for code in rows])

        return score

    @staticmethod
    def fit(jobs: Sequence[Job["LinearMember", Corpus]], streams: Streams, *, gpu: bool) -> None:
        """All the jobs share one pass over the training split, and one over validation."""
        corpus, members = jobs[0].data, [job.member for job in jobs]
        classes = corpus.classes(corpus.train)
        regressions = [ShardedRegression(member, np.bincount(classes)) for member in members]

        # A file may be sorted by class, and each shard must be a fair sample.
        shuffled = np.random.default_rng(0).permutation(len(classes))
        for rows, by_member in _shards(streams, corpus.train, members, shuffled):
            for regression, features in zip(regressions, by_member, strict=True):
                regression.update(features, classes[rows])

        scored: list[list[Logits]] = [[] for _ in jobs]
        for _, by_member in _shards(streams, corpus.validation, members):
            for parts, regression, features in zip(scored, regressions, by_member, strict=True):
                parts.append(regression.member.logits(regression.arrays, features))

        truth = corpus.classes(corpus.validation)
        for job, regression, parts in zip(jobs, regressions, scored, strict=True):
            logits = np.concatenate(parts)
            history = History(score=macro_f1_of(truth, logits.argmax(1)))
            history.write(job.folder)
            write_arrays(job.folder / WEIGHTS, regression.arrays)
            save_member(job, logits)
            history.outcome = "complete"
            history.write(job.folder)


class ShardedRegression:
    """Give it shards that are each a fair sample. The first also sets the basis."""

    def __init__(self, member: LinearMember, class_counts: Ints) -> None:
        self.member = member
        self.shards = 0
        self.arrays: Arrays = {"shares": class_counts / class_counts.sum()}

    def update(self, features: Features, classes: Ints) -> None:
        member, arrays = self.member, self.arrays
        class_count = len(arrays["shares"])
        if not self.shards:
            arrays |= member.fit_basis(features, classes)
        matrix = member.design_matrix(arrays, features)
        if not self.shards:
            self.latest = np.zeros((matrix.shape[1], class_count), np.float32)
            arrays["weights"] = self.latest.copy()

        targets = one_hot(classes, class_count) - arrays["shares"]
        if member.incremental:
            residuals = targets - matrix @ self.latest
            self.latest += member.solve(arrays, matrix, residuals, features).astype(np.float32)
        else:
            self.latest = member.solve(arrays, matrix, targets, features).astype(np.float32)

        # The result is the mean of the weights after each shard, with the nth counted n times.
        self.shards += 1
        arrays["weights"] += (self.latest - arrays["weights"]) * (2 / (self.shards + 1))


def shard_size(lengths: Ints) -> int:
    """The rows in each of the fewest equal shards that fit in memory."""
    characters = np.minimum(lengths, SATURATED_CHARACTERS).sum()
    shards = math.ceil(max(len(lengths) / SHARD_ROWS, characters / SHARD_CHARACTERS))
    return math.ceil(len(lengths) / shards)


def _shards(
    streams: Streams, split: Split, members: Sequence[LinearMember], positions: Ints | None = None
) -> Iterator[tuple[Ints, list[Features]]]:
    """Each shard's row numbers, and each member's features for those rows."""
    extract = partial(_extract_all, members)
    for shard in streams.features(split, extract, shard_size(split.lengths), positions):
        yield shard["row"].to_numpy(), [as_rows(shard[str(i)]) for i in range(len(members))]


def _extract_all(members: Sequence[LinearMember], texts: list[str]) -> dict[str, pa.Array]:
    """A column for each member, named by its number."""
    parsed = [ParsedCode.of(text) for text in texts]
    return {
        str(number): as_column([member.extract(code) for code in parsed])
        for number, member in enumerate(members)
    }
