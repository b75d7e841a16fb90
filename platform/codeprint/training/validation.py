"""Scores the validation rows. The workers share the rows, and each gets all the results."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from codeprint.arrays import Floats, Ints, Logits
from codeprint.config import TransformerSettings, Windows
from codeprint.corpus.sampling import balanced_sample
from codeprint.metrics import confusion, macro_f1
from codeprint.nn.classifier import Classifier
from codeprint.nn.scoring import score
from codeprint.training import distributed
from codeprint.training.job import Job, TokenisedCorpus


class Diverged(ArithmeticError):
    """Raised on every worker at once."""


class Validation:
    def __init__(self, job: Job[TransformerSettings, TokenisedCorpus], model: Classifier) -> None:
        self.job = job
        self.model = model
        self.classes = job.data.validation.classes()
        self.all_rows = np.arange(len(self.classes))
        limit = job.hooks.rows_to_check(len(self.classes))
        self.sample, self.sample_weights = balanced_sample(self.classes, limit)

    def check(self) -> tuple[float, Logits | None]:
        """The score that picks an epoch or prunes a trial, which uses only a sample of the rows.

        The logits are returned too, if `final` would compute the same ones at the member's stride.
        """
        windows = self.job.member.windows
        if windows.validation == "first":
            windows = replace(windows, limit=1)
        [logits] = self._logits(self.sample, windows, [windows.stride])
        is_final = len(self.sample) == len(self.classes) and windows == self.job.member.windows
        sample_score = self._macro_f1(self.sample, logits, self.sample_weights)
        return sample_score, logits if is_final else None

    def final(
        self, strides: Sequence[int], known: Logits | None
    ) -> tuple[dict[int, float], dict[int, Logits]]:
        """The score and the logits at each stride, on every row, as `predict` would find them.

        `known` are logits that `check` returned for the same weights.
        """
        windows = self.job.member.windows
        if known is not None and list(strides) == [windows.stride]:
            logits = {windows.stride: known}
        else:
            stacked = self._logits(self.all_rows, windows, strides)
            logits = dict(zip(strides, stacked, strict=True))
        scores = {stride: self._macro_f1(self.all_rows, logits[stride]) for stride in strides}
        return scores, logits

    def _logits(self, rows: Ints, windows: Windows, strides: Sequence[int]) -> Logits:
        """[strides, rows, classes]. Only one stride's are ever in flight between workers."""
        workers = distributed.world_size()
        logits = np.zeros((len(strides), len(rows), len(self.job.data.labels)), np.float32)
        own_rows = rows[distributed.rank() :: workers]
        own_logits = logits[:, distributed.rank() :: workers]  # A view.
        for indices, tokens in self.job.data.validation.read(own_rows):
            own_logits[:, indices] = score(self.model, tokens, windows, strides)
        for number in range(len(strides)):
            for rank, share in enumerate(distributed.gather(own_logits[number])):
                logits[number, rank::workers] = share
            if not np.isfinite(logits[number]).all():
                raise Diverged("The validation logits are not finite")
        return logits

    def _macro_f1(self, rows: Ints, logits: Logits, weights: Floats | None = None) -> float:
        matrix = confusion(self.classes[rows], logits.argmax(-1), logits.shape[-1], weights)
        return float(macro_f1(matrix))
