"""A loaded model: texts in, a table of predictions out.

It needs no Ray, and torch only if one of its members does.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from codeprint.arrays import Logits
from codeprint.config import Resources
from codeprint.corpus.labels import Labels
from codeprint.corpus.readers.delimited import LIMIT, ROW_BYTES
from codeprint.ensembles.model import SavedModel
from codeprint.ensembles.voting import Decisions, plain_vote
from codeprint.errors import UserError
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
            tables.append(_to_table(self.model.labels, self._decide(logits, batch), logits))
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


def _to_table(labels: Labels, decisions: Decisions, logits: Mapping[str, Logits]) -> pa.Table:
    unfamiliarity = decisions.unfamiliarity
    if unfamiliarity is None:
        unfamiliarity = pa.nulls(len(decisions.classes), pa.float64())
    by_class = list(decisions.probabilities.T)
    by_member = [
        pa.FixedSizeListArray.from_arrays(one.ravel(), len(labels)) for one in logits.values()
    ]
    return pa.table(
        {
            "label": labels.values_of(decisions.classes),
            "name": pa.array(labels.names).take(decisions.classes),
            "probabilities": pa.StructArray.from_arrays(by_class, labels.names),
            "unfamiliarity": unfamiliarity,
            "logits": pa.StructArray.from_arrays(by_member, list(logits)),
        }
    )


def decisions_in(table: pa.Table, labels: Labels) -> Decisions:
    classes = labels.classes_of(table["label"].cast(pa.string()), "")
    probabilities = np.stack([column.to_numpy() for column in table["probabilities"].flatten()], 1)
    unfamiliarity = None if table["unfamiliarity"].null_count else table["unfamiliarity"].to_numpy()
    return Decisions(classes, probabilities, unfamiliarity)


def logits_in(table: pa.Table) -> dict[str, Logits]:
    """Each member's logits, [rows, classes]."""
    logits = table["logits"].combine_chunks()
    return {
        member.name: logits.field(member.name).flatten().to_numpy().reshape(len(logits), -1)
        for member in logits.type
    }
