"""Scores validation rows across the workers. Each row is scored once, and every worker gets all."""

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
        self.job, self.model = job, model
        self.classes = job.data.validation.classes()
        self.everything = np.arange(len(self.classes))
        limit = job.hooks.rows_to_check(len(self.classes))
        self.part, self.part_weights = balanced_sample(self.classes, limit)

    def check(self) -> tuple[float, Logits | None]:
        """The score that picks an epoch or stops a trial: one stride, and for a trial a part.

        Its logits come too, if they are those that `final` would find at that stride.
        """
        windows = self.job.member.windows
        if windows.validation == "first":
            windows = replace(windows, limit=1)
        [logits] = self._logits(self.part, windows, [windows.stride])
        whole = len(self.part) == len(self.classes) and windows == self.job.member.windows
        return self._macro_f1(self.part, logits, self.part_weights), logits if whole else None

    def final(
        self, strides: Sequence[int], known: Logits | None
    ) -> tuple[dict[int, float], dict[int, Logits]]:
        """Every row, as `predict` would score it, at each stride. `known` is from `check`."""
        windows = self.job.member.windows
        if known is not None and list(strides) == [windows.stride]:
            logits = {windows.stride: known}
        else:
            stacked = self._logits(self.everything, windows, strides)
            logits = dict(zip(strides, stacked, strict=True))
        return {s: self._macro_f1(self.everything, logits[s]) for s in strides}, logits

    def _logits(self, rows: Ints, windows: Windows, strides: Sequence[int]) -> Logits:
        mine = np.arange(len(rows))[distributed.rank() :: distributed.world_size()]
        scored = [
            (mine[places], score(self.model, tokens, windows, strides))
            for places, tokens in self.job.data.validation.read(rows[mine])
        ]
        logits = np.full((len(strides), len(rows), len(self.job.data.labels)), np.nan, np.float32)
        for share in distributed.gather(scored):
            for places, part in share:
                logits[:, places] = part
        if not np.isfinite(logits).all():
            raise Diverged("The validation logits are not finite")
        return logits

    def _macro_f1(self, rows: Ints, logits: Logits, weights: Floats | None = None) -> float:
        matrix = confusion(self.classes[rows], logits.argmax(-1), logits.shape[-1], weights)
        return float(macro_f1(matrix))
