"""A loaded model: texts in, a table of predictions out.

It needs no Ray, and torch only if one of its members does.
"""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from codeprint.arrays import Logits
from codeprint.config import Resources
from codeprint.corpus.readers.delimited import LIMIT, ROW_BYTES
from codeprint.ensembles.model import SavedModel
from codeprint.ensembles.voting import Decisions, plain_vote
from codeprint.errors import UserError
from codeprint.inference.columns import to_table
from codeprint.members.interface import Batch

BATCH_ROWS = 4096  # Bounds the memory that features take.


class Detector:
    def __init__(
        self, model: SavedModel, resources: Resources = Resources(), *, gpu: bool = True
    ) -> None:
        self.model = model
        self.scorers = {
            name: member.settings.load(member, resources, gpu=gpu)
            for name, member in model.members.items()
        }
        self.learned_vote = model.learned_vote() if model.ensemble.vote == "learned" else None

    def predict(self, texts: Sequence[str]) -> pa.Table:
        """One row for each text.

        The columns are `label`, `name`, `probabilities` by class name, `unfamiliarity` (null unless
        the vote is learned), and `logits` by member.
        """
        if isinstance(texts, str):
            raise TypeError("predict takes a list of texts. For one, write predict([text]).")
        given = list(texts)
        _check_texts(given)
        rows = given or [""]  # So that an empty table has its columns.
        tables = []
        for start in range(0, len(rows), BATCH_ROWS):
            batch = Batch(rows[start : start + BATCH_ROWS])
            logits = {name: score(batch) for name, score in self.scorers.items()}
            tables.append(to_table(self.model.labels, self._decide(logits, batch), logits))
        return pa.concat_tables(tables).slice(0, len(given))

    def _decide(self, logits: Mapping[str, Logits], batch: Batch) -> Decisions:
        settings = self.model.ensemble
        if self.learned_vote:
            return self.learned_vote.decide(logits, batch, settings.false_accusations)
        return plain_vote(logits.values(), settings.vote)


def _check_texts(texts: Sequence[object]) -> None:
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise UserError(f"predict takes texts, but item {index} is {type(text).__name__}.")
        if len(text) > ROW_BYTES:
            raise UserError(f"Item {index} is over {LIMIT}.")
